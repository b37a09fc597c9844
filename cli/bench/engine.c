/* Chains of 1x1 convolutions, in the shapes of maderix/ANE's benchmarks. */
#include "bench/bench.h"

#include <string.h>

typedef struct Case {
    size_t channels, depth, width;
} Case;

enum { MAX_CASES = 16 };

typedef struct Suite {
    const char *name, *title;
    size_t height, warm_up, timed;
    bool also_int8;
    Case full[MAX_CASES], small[MAX_CASES]; /* for an engine, and for its imitations */
} Suite;

typedef struct Timing {
    Case shape;
    double ms, int8_ms, tflops, megabytes;
} Timing;

static void show(const Suite *suite, const anneal_device *device, const Timing *t) {
    if (!json_output) {
        printf("%8zu %6zu %9.1f %9.3f %8.3f", t->shape.channels, t->shape.depth, t->megabytes,
               t->ms, t->tflops);
        if (suite->also_int8)
            printf(" %9.3f %8.3f %7.2fx", t->int8_ms, t->tflops * t->ms / t->int8_ms,
                   t->ms / t->int8_ms);
        putchar('\n');
        fflush(stdout);
        return;
    }
    json_t *record = bench_record(suite->name, device);
    record_count(record, "channels", t->shape.channels);
    record_count(record, "depth", t->shape.depth);
    record_number(record, "megabytes", t->megabytes);
    record_number(record, "ms", t->ms);
    record_number(record, "tflops", t->tflops);
    if (suite->also_int8) {
        record_number(record, "int8_ms", t->int8_ms);
        record_number(record, "speedup", t->ms / t->int8_ms);
    }
    record_print(record);
}

/* Returns how many cases it timed, or 0 on failure. */
static size_t run_suite(Job *job, const Suite *suite, Timing timings[MAX_CASES],
                        anneal_error *error) {
    if (!(job->device = anneal_device_open(&common.device, error)))
        return 0;
    bool full = strcmp(anneal_device_name(job->device), "ane") == 0;
    size_t count = 0;
    for (const Case *c = full ? suite->full : suite->small; c->channels; c++) {
        anneal_chain_options chain = {
            sizeof chain, c->channels, full ? suite->height : 1,  c->width,
            c->depth,     false,       full ? suite->warm_up : 1, full ? suite->timed : 3};
        Timing *t = &timings[count];
        if (!anneal_time_chain(job->device, &chain, &t->ms, error) ||
            ((chain.int8 = suite->also_int8) &&
             !anneal_time_chain(job->device, &chain, &t->int8_ms, error)))
            return 0;
        double weights = (double)(c->channels * c->channels * c->depth),
               places = (double)(chain.height * c->width);
        t->shape = *c;
        t->tflops = 2 * weights * places / t->ms / 1e9;
        t->megabytes = (2 * weights + 4 * (double)c->channels * places) / 1e6;
        if (count++ == 0 && !json_output) {
            bench_heading(suite->title, job->device);
            printf("channels  depth        MB        ms   TFLOPS%s\n",
                   suite->also_int8 ? "   int8 ms     TOPS speed-up" : "");
        }
        show(suite, job->device, t);
    }
    return count;
}

bool bench_dispatch(Job *job, anneal_error *error) {
    static const Suite suite = {
        "dispatch",
        "One convolution per dispatch; the smallest time is the cost of a dispatch",
        1,
        5,
        50,
        false,
        {{256, 1, 64}, {512, 1, 64}, {1024, 1, 64}, {2048, 1, 64}, {3072, 1, 64}, {4096, 1, 64}},
        {{32, 1, 64}, {64, 1, 64}, {128, 1, 64}}};
    return run_suite(job, &suite, (Timing[MAX_CASES]){0}, error) > 0;
}

bool bench_peak(Job *job, anneal_error *error) {
    static const Suite suite = {"peak",
                                "Chains of convolutions in one dispatch",
                                1,
                                10,
                                50,
                                false,
                                {{512, 32, 64},
                                 {512, 48, 64},
                                 {512, 64, 64},
                                 {512, 96, 64},
                                 {512, 128, 64},
                                 {256, 64, 64},
                                 {256, 128, 64},
                                 {256, 256, 64},
                                 {384, 64, 64},
                                 {384, 128, 64}},
                                {{128, 8, 64}, {128, 32, 64}, {256, 256, 32}}};
    return run_suite(job, &suite, (Timing[MAX_CASES]){0}, error) > 0;
}

bool bench_int8(Job *job, anneal_error *error) {
    static const Suite suite = {
        "int8",
        "Chains in fp16, and with int8 weights and activations",
        64,
        10,
        50,
        true,
        {{512, 128, 64}, {512, 64, 64}, {256, 256, 64}, {256, 128, 64}, {384, 128, 64}},
        {{128, 8, 64}, {256, 256, 32}}};
    return run_suite(job, &suite, (Timing[MAX_CASES]){0}, error) > 0;
}

/* The first case whose weights stream over a fifth slower than an earlier one's; 0 if there is
 * none. */
static size_t find_cliff(const Timing *timings, size_t count, double *best) {
    size_t cliff = 0;
    for (size_t i = 0; i < count; i++) {
        double rate = timings[i].megabytes / timings[i].ms;
        if (!cliff && rate < 0.8 * *best)
            cliff = i;
        *best = rate > *best ? rate : *best;
    }
    return cliff;
}

bool bench_sram(Job *job, anneal_error *error) {
    static const Suite suite = {
        "sram",
        "One convolution, growing past the on-chip memory",
        1,
        5,
        50,
        false,
        {{256, 1, 64},
         {512, 1, 64},
         {1024, 1, 64},
         {1536, 1, 64},
         {2048, 1, 64},
         {2560, 1, 64},
         {3072, 1, 64},
         {3584, 1, 64},
         {4096, 1, 64},
         {4608, 1, 64},
         {5120, 1, 64},
         {6144, 1, 64},
         {8192, 1, 32}},
        {{64, 1, 64}, {128, 1, 64}, {256, 1, 64}, {512, 1, 64}, {1024, 1, 64}}};
    static const char bar[] = "##################################################";
    Timing t[MAX_CASES];
    double best = 0;
    size_t count = run_suite(job, &suite, t, error), cliff = find_cliff(t, count, &best);
    if (count && json_output) {
        json_t *record = bench_record("sram", job->device);
        json_object_set_new(record, "cliff_megabytes",
                            cliff ? json_real(t[cliff].megabytes) : json_null());
        record_print(record);
    } else if (count) {
        putchar('\n');
        for (size_t i = 0; i < count; i++)
            printf("%7.2f MB %-50.*s %.1f GB/s\n", t[i].megabytes,
                   (int)(50 * t[i].megabytes / t[i].ms / best), bar, t[i].megabytes / t[i].ms);
        if (cliff)
            printf("The cliff lies between %.2f and %.2f MB.\n", t[cliff - 1].megabytes,
                   t[cliff].megabytes);
        else
            printf("No cliff up to %.2f MB.\n", t[count - 1].megabytes);
    }
    return count > 0;
}
