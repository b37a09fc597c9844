#include "generate/sampler.h"

#include <stdlib.h>

static int likeliest_first(const void *first, const void *second) {
    const Candidate *a = first, *b = second;
    return a->weight != b->weight ? (a->weight < b->weight ? 1 : -1) : a->id - b->id;
}

static double total_of(const Candidate *c, size_t count) {
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += c[i].weight;
    return total;
}

/* Sorts a growing front of the candidates until it holds the top k, or the top p. */
static size_t keep_likeliest(const Sampler *s, size_t count) {
    Candidate *c = s->candidates;
    double wanted = s->top_k ? INFINITY : s->top_p * total_of(c, count);
    size_t sorted = 0;
    for (int exponent = -8;
         sorted < min_size(count, s->top_k ? s->top_k : count) && total_of(c, sorted) < wanted;
         exponent -= 4) {
        size_t end = sorted;
        float least = ldexpf(1, exponent);
        for (size_t i = sorted; i < count; i++)
            if (c[i].weight >= least) {
                Candidate moved = c[end];
                c[end++] = c[i];
                c[i] = moved;
            }
        qsort(c + sorted, end - sorted, sizeof *c, likeliest_first);
        sorted = end;
    }
    count = s->top_k ? min_size(sorted, s->top_k) : sorted;
    wanted = s->top_k ? s->top_p * total_of(c, count) : wanted;
    size_t kept = 0;
    for (double total = 0; kept < count && total < wanted;)
        total += c[kept++].weight;
    return kept;
}

int32_t sample(Sampler *s, const float *logits, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = logits[i] > logits[best] ? i : best;
    if (s->temperature == 0)
        return (int32_t)best;
    for (size_t i = 0; i < count; i++)
        s->candidates[i] =
            (Candidate){expf((float)((logits[i] - logits[best]) / s->temperature)), (int32_t)i};
    if (s->top_k || s->top_p < 1)
        count = keep_likeliest(s, count);
    double left = random_uniform(&s->random) * total_of(s->candidates, count);
    for (size_t i = 0; i < count; i++)
        if ((left -= s->candidates[i].weight) < 0)
            return s->candidates[i].id;
    return (int32_t)best;
}
