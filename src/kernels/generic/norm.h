/* RMSNorm. A task takes a strip of tokens down all the rows of a group. */
#pragma once

#include "kernels/generic/decode.h"

enum { STRIP = 64, STRIP_VECTORS = STRIP / LANES };

typedef struct NormJob {
    Norm norm;
    float *out;
    const float *gain, *x, *dy;
} NormJob;

typedef struct Strip {
    size_t at, tokens;
    Vec inverse[STRIP_VECTORS]; /* 1 / rms */
    Vec dot[STRIP_VECTORS];     /* the sum of x gain dy, where the job has both */
} Strip;

static Strip measure_strip(const NormJob *job, size_t index) {
    Norm n = job->norm;
    size_t strips = divide_up(n.tokens, STRIP), first = index % strips * STRIP;
    Strip s = {index / strips * n.size * n.tokens + first,
               min_size(n.tokens - first, STRIP),
               {{0}},
               {{0}}};
    bool with_dot = job->gain && job->dy;
    for (size_t row = 0, at = s.at; row < n.size; row++, at += n.tokens) {
        for (size_t t = 0, v = 0; t < s.tokens; t += LANES, v++) {
            Vec x = load(job->x + at + t, s.tokens - t);
            s.inverse[v] = multiply_add(x, x, s.inverse[v]);
            if (with_dot)
                s.dot[v] += x * load(job->dy + at + t, s.tokens - t) * job->gain[row];
        }
    }
    for (size_t v = 0; v < STRIP_VECTORS; v++) /* the floor keeps absent lanes finite */
        s.inverse[v] =
            1 / square_root(maximum(splat(1e-30f), s.inverse[v] / (float)n.size + n.epsilon));
    return s;
}

static void normalise_strip(void *context, size_t index, void *scratch) {
    (void)scratch;
    const NormJob job = *(const NormJob *)context;
    Strip s = measure_strip(&job, index);
    for (size_t row = 0, at = s.at; row < job.norm.size; row++, at += job.norm.tokens)
        for (size_t t = 0, v = 0; t < s.tokens; t += LANES, v++)
            store(job.out + at + t,
                  load(job.x + at + t, s.tokens - t) * s.inverse[v] * job.gain[row], s.tokens - t);
}

static void strip_dx(void *context, size_t index, void *scratch) {
    (void)scratch;
    const NormJob job = *(const NormJob *)context;
    Strip s = measure_strip(&job, index);
    for (size_t v = 0; v < STRIP_VECTORS; v++)
        s.dot[v] = s.dot[v] * s.inverse[v] * s.inverse[v] / (float)job.norm.size;
    for (size_t row = 0, at = s.at; row < job.norm.size; row++, at += job.norm.tokens) {
        for (size_t t = 0, v = 0; t < s.tokens; t += LANES, v++) {
            size_t left = s.tokens - t;
            Vec x = load(job.x + at + t, left), dy = load(job.dy + at + t, left);
            store(job.out + at + t, (dy * job.gain[row] - x * s.dot[v]) * s.inverse[v], left);
        }
    }
}

/* A fixed number of partial sums makes the result the same for any number of threads. */
enum { GAIN_PARTS = 16 };

static size_t strip_count(Norm norm) {
    return norm.groups * divide_up(norm.tokens, STRIP);
}

static void sum_gain_part(void *context, size_t part, void *scratch) {
    (void)scratch;
    const NormJob job = *(const NormJob *)context;
    float *sums = memset(job.out + part * job.norm.size, 0, job.norm.size * sizeof *sums);
    for (size_t index = part; index < strip_count(job.norm); index += GAIN_PARTS) {
        Strip s = measure_strip(&job, index);
        for (size_t row = 0, at = s.at; row < job.norm.size; row++, at += job.norm.tokens) {
            Vec sum = splat(0);
            for (size_t t = 0, v = 0; t < s.tokens; t += LANES, v++)
                sum = multiply_add(load(job.x + at + t, s.tokens - t) * s.inverse[v],
                                   load(job.dy + at + t, s.tokens - t), sum);
            sums[row] += sum_lanes(sum);
        }
    }
}

static void rmsnorm(Pool *pool, Norm norm, float *y, const float *gain, const float *x) {
    if (norm.tokens == 1)
        rmsnorm_of_vectors(norm, y, gain, x);
    else
        pool_run(pool, strip_count(norm), normalise_strip, &(NormJob){norm, y, gain, x, NULL});
}

static void rmsnorm_dx(Pool *pool, Norm norm, float *dx, const float *gain, const float *x,
                       const float *dy) {
    pool_run(pool, strip_count(norm), strip_dx, &(NormJob){norm, dx, gain, x, dy});
}

static void rmsnorm_dgain(Pool *pool, Norm norm, float *dgain, const float *x, const float *dy,
                          bool accumulate) {
    float *sums = pool_shared_scratch(pool);
    size_t parts = min_size(strip_count(norm), GAIN_PARTS);
    pool_run(pool, parts, sum_gain_part, &(NormJob){norm, sums, NULL, x, dy});
    for (size_t row = 0; row < norm.size; row++) {
        float sum = accumulate ? dgain[row] : 0;
        for (size_t part = 0; part < parts; part++)
            sum += sums[part * norm.size + row];
        dgain[row] = sum;
    }
}
