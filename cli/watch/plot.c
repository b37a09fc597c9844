/* The loss curves, as SVG. */
#include "run/folder.h"
#include "watch/history.h"

#include <math.h>
#include <stdlib.h>

#define LEFT 60.0
#define TOP 40.0
#define WIDTH 700.0
#define HEIGHT 320.0

enum { SPANS = 350, TICKS = 5 };

typedef struct Axes {
    double last, low, high;
} Axes;

static void draw_axes(FILE *svg, Axes a) {
    for (int i = 0; i <= TICKS; i++) {
        double share = (double)i / (double)TICKS, y = TOP + HEIGHT * (1 - share);
        fprintf(svg, "<path d='M%g %gh%g' stroke='#ddd'/>\n", LEFT, y, WIDTH);
        fprintf(svg, "<text x='%g' y='%g' text-anchor='end'>%.3g</text>\n", LEFT - 8, y + 4,
                a.low + share * (a.high - a.low));
        fprintf(svg, "<text x='%g' y='%g' text-anchor='middle'>%.0f</text>\n", LEFT + WIDTH * share,
                TOP + HEIGHT + 20, share * a.last);
    }
    fprintf(svg, "<text x='%g' y='%g' text-anchor='middle'>step</text>\n", LEFT + WIDTH / 2,
            TOP + HEIGHT + 40);
}

static void draw_curve(FILE *svg, Axes a, const Series *s, const char *name, bool is_validation) {
    const char *colour = is_validation ? "#d9730d" : "#1f6fb2";
    fprintf(svg,
            "<text x='%g' y='24' fill='%s'>%s</text>\n<polyline fill='none' stroke-width='2' "
            "stroke='%s'%s points='",
            LEFT + 110 * is_validation, colour, name, colour,
            is_validation
                ? " marker-start='url(#dot)' marker-mid='url(#dot)' marker-end='url(#dot)'"
                : "");
    for (size_t i = 0; i < s->count; i++)
        if (!isnan(s->points[i].value))
            fprintf(svg, "%.1f,%.1f ", LEFT + WIDTH * s->points[i].step / a.last,
                    TOP + HEIGHT * (a.high - s->points[i].value) / (a.high - a.low));
    fputs("'/>\n", svg);
}

bool history_save_plot(const History *h, const char *path, anneal_error *error) {
    Axes axes = {.last = fmax(history_last_step(h), 1)};
    double means[SPANS];
    Point points[SPANS];
    series_means(&h->training, axes.last, means, SPANS);
    history_range(h, means, SPANS, &axes.low, &axes.high);
    for (size_t i = 0; i < SPANS; i++)
        points[i] = (Point){axes.last * (double)(i + 1) / (double)SPANS, means[i]};
    char *text;
    size_t size;
    FILE *svg = open_memstream(&text, &size);
    if (!svg)
        return fail_because(error, "out of memory writing %s", path);
    fputs("<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 790 410' font-family='sans-serif' "
          "font-size='13'>\n"
          "<rect width='100%' height='100%' fill='white'/>\n"
          "<marker id='dot' refX='2' refY='2' markerWidth='4' markerHeight='4'><circle cx='2' "
          "cy='2' r='2' fill='#d9730d'/></marker>\n",
          svg);
    draw_axes(svg, axes);
    draw_curve(svg, axes, &(Series){points, SPANS}, "training loss", false);
    if (h->validation.count)
        draw_curve(svg, axes, &h->validation, "validation loss", true);
    fputs("</svg>\n", svg);
    bool ok = (fclose(svg) == 0 || fail_because(error, "out of memory writing %s", path)) &&
              replace_file(path, text, size, error);
    free(text);
    return ok;
}
