/* The optimizer's loops. */
#pragma once

#include "base/pool.h"

/* One update as torch.optim.AdamW makes it, of the gradient times `gradient_scale`. */
typedef struct AdamW {
    double rate, beta1, beta2, epsilon, weight_decay;
    double gradient_scale; /* averaging and clipping */
    uint64_t update;       /* counted from 1 */
} AdamW;

/* Leaves the gradient as it is: the next backward pass overwrites it. */
void adamw_f32(Pool *pool, const AdamW *adamw, float *weights, float *mean, float *variance,
               const float *gradient, size_t count);

double sum_squares_f32(Pool *pool, const float *values, size_t count);
