/* Seeded random numbers that are the same on every machine (SplitMix64). */
#pragma once

#include "base/common.h"

#include <math.h>

typedef struct Random {
    uint64_t state;
} Random;

static inline uint64_t random_next(Random *random) {
    uint64_t z = random->state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

/* One of many independent sequences for a seed. */
static inline Random random_stream(uint64_t seed, uint64_t stream) {
    Random mixer = {seed};
    mixer.state = random_next(&mixer) ^ stream;
    return (Random){random_next(&mixer)};
}

/* In [0, 1). */
static inline double random_uniform(Random *random) {
    return (double)(random_next(random) >> 11) * 0x1p-53;
}

static inline size_t random_below(Random *random, size_t limit) {
    return (size_t)(random_next(random) % limit);
}

static inline float random_normal(Random *random) {
    uint64_t bits = random_next(random);
    float radius = sqrtf(-2 * logf((float)((bits >> 40) + 1) * 0x1p-24f));
    return radius * cosf((float)(bits & 0xffffff) * (6.2831853f * 0x1p-24f));
}
