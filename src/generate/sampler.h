/* Chooses the next token. */
#pragma once

#include "base/random.h"

typedef struct Candidate {
    float weight;
    int32_t id;
} Candidate;

typedef struct Sampler {
    double temperature, top_p;
    size_t top_k; /* 0 for all */
    Random random;
    Candidate *candidates; /* room for the vocabulary */
} Sampler;

/* As transformers does: the temperature, then top-k, then top-p. */
int32_t sample(Sampler *sampler, const float *logits, size_t count);
