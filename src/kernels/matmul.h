/* Matrix products.
 *
 * What holds for every kernel: matrices are row-major, and activations are [channels, tokens].
 * Pointers need only their element's alignment. A kernel allocates nothing and cannot fail, and
 * its result does not depend on which thread ran which part. */
#pragma once

#include "base/dtype.h"
#include "base/pool.h"

typedef struct Operand {
    const void *data;
    DType dtype;             /* `a` may be F32, F16, BF16 or I8; `b` is F32 */
    size_t stride;           /* elements between stored rows */
    bool transposed;         /* the product uses the transpose of what is stored */
    const float *row_scales; /* I8, which is never transposed: a factor for each row */
} Operand;

/* c[m, n] = alpha a[m, k] b[k, n] + addend */
typedef struct Product {
    float *c;
    const float *addend; /* NULL, c itself, or another matrix with c's stride */
    size_t stride;
    Operand a, b;
    size_t m, n, k;
    float alpha;
} Product;

void matmul(Pool *pool, const Product *product);
