/* The transformer's operations other than products, forward and backward, on dense
 * [rows, tokens] matrices. Where a kernel takes `accumulate`, it adds to its result or replaces
 * it. An output may be the same memory as an input of its shape, except in attention. */
#pragma once

#include "base/dtype.h"
#include "base/pool.h"

/* Each token of each of `groups` runs of `size` rows is normalised alone; all share one gain. */
typedef struct Norm {
    size_t groups, size, tokens;
    float epsilon;
} Norm;

void rmsnorm_f32(Pool *pool, Norm norm, float *y, const float *gain, const float *x);
void rmsnorm_dx_f32(Pool *pool, Norm norm, float *dx, const float *gain, const float *x,
                    const float *dy);
void rmsnorm_dgain_f32(Pool *pool, Norm norm, float *dgain, const float *x, const float *dy,
                       bool accumulate);

/* Turns rows i and i + head_size / 2 of each head. `table` is [head_size, tokens]: cosines in its
 * first half, sines in its second. `inverse` turns them back, which is also the gradient. */
void rope_f32(Pool *pool, float *y, const float *x, const float *table, size_t heads,
              size_t head_size, size_t tokens, bool inverse);

/* q is [heads * head_size, batch * length]; k and v have kv_heads in place of heads, and query
 * head h reads KV head h / (heads / kv_heads). Within its own sequence, token t sees the keys from
 * place starts[t] to its own; NULL starts are all 0. Scores are scaled by 1 / sqrt(head_size).
 * Memory is linear in the length. */
typedef struct Attention {
    size_t heads, kv_heads, head_size, batch, length;
    const float *q, *k, *v;
    const int32_t *starts;
} Attention;

enum { ATTENTION_MAX_LENGTH = 65536, ATTENTION_MAX_HEAD_SIZE = 512 };

void attention_f32(Pool *pool, const Attention *attention, float *y);
/* Recomputes the probabilities, so the forward pass keeps nothing and may have run elsewhere. */
void attention_backward_f32(Pool *pool, const Attention *attention, float *dq, float *dk, float *dv,
                            const float *dy);

/* y = silu(gate) up */
void swiglu_f32(Pool *pool, float *y, const float *gate, const float *up, size_t count);
void swiglu_backward_f32(Pool *pool, float *dgate, float *dup, const float *gate, const float *up,
                         const float *dy, size_t count);

/* y = factor x + addend, where addend may be NULL. */
void scale_add_f32(Pool *pool, float *y, float factor, const float *x, const float *addend,
                   size_t count);

/* y[r, t] = x[r, t] + bias[r], and its gradient: sums[r] = the sum of row r. */
void add_bias_f32(Pool *pool, float *y, const float *bias, const float *x, size_t rows,
                  size_t tokens);
void sum_rows_f32(Pool *pool, float *sums, const float *x, size_t rows, size_t tokens,
                  bool accumulate);

/* y[c, t] = table[ids[t], c], from an F32, F16 or BF16 table; and the gradient, always added. */
void embed_f32(Pool *pool, float *y, const void *table, DType dtype, const int32_t *ids,
               size_t channels, size_t tokens);
void embed_backward_f32(Pool *pool, float *dtable, const float *dy, const int32_t *ids,
                        size_t channels, size_t tokens);

/* Cross-entropy goes through the vocabulary a tile of rows at a time. The first kernel gives each
 * token's log of the sum of exp(logit); with `accumulate`, that takes in the earlier tiles'. */
void log_sum_exp_f32(Pool *pool, float *lse, const float *logits, size_t rows, size_t tokens,
                     bool accumulate);
/* dlogits = exp(logits - lse), less 1 in row targets[t] - first_row if the tile has it. A token
 * with a negative target gets zeros. */
void cross_entropy_dx_f32(Pool *pool, float *dlogits, const float *logits, const float *lse,
                          const int32_t *targets, size_t first_row, size_t rows, size_t tokens);
