/* RoPE and causal attention in MIL. The fused attention op ignores its mask, so it is spelt out. */
#include "engine/lower.h"

#include "base/hash.h"

#include <math.h>

/* y = x cos + (x from half a head below) sin + (x from half a head above) -sin. Each sine table is
 * zero where its shift reaches outside the head, so any head size and padding work. */
typedef enum Term { COSINE, FROM_BELOW, FROM_ABOVE } Term;

typedef struct Table {
    const Value *angles;
    Term term;
    float direction;
} Table;

static void fill_table(const void *context, void *zeroed, Dims dims) {
    const Table *table = context;
    Shape shape = table->angles->shape;
    size_t half = shape.rows.size / 2, tokens = axis_length(shape.cols);
    size_t first = table->term == FROM_BELOW ? half : 0;
    size_t end = table->term == FROM_ABOVE ? half : 2 * half;
    float sign = table->term == COSINE       ? 1
                 : table->term == FROM_BELOW ? table->direction
                                             : -table->direction;
    for (size_t row = first; row < end; row++) {
        const float *from =
            table->angles->constant + (row % half + (table->term == COSINE ? 0 : half)) * tokens;
        for (size_t t = 0; t < tokens; t++)
            ((uint16_t *)zeroed)[row * dims.size[3] + padded_index(shape.cols, t)] =
                f16_from_float(sign * from[t]);
    }
}

static Tensor rope_term(Lowering *l, const Node *node, Term term) {
    Mil *mil = l->mil;
    const Value *angles = node->input[1];
    Dims heads = lower_by_groups(l, node->input[0]).dims;
    Tensor x = lower_value(l, node->input[0]);
    size_t channels = x.dims.size[1], half = angles->shape.rows.size / 2;
    if (term != COSINE) {
        size_t cut = term == FROM_ABOVE ? half : channels - half;
        Tensor parts[2];
        parts[0] = mil_slice(mil, x, 1, cut, channels - cut);
        parts[1] = mil_slice(mil, x, 1, 0, cut);
        x = mil_concat(mil, parts, 2);
    }
    x = mil_reshape(mil, x, heads);
    Table *table = ARENA_NEW(&mil->arena, Table, 1);
    mil->failed |= !table;
    if (table)
        *table = (Table){angles, term, node->number};
    uint64_t seed = 2 * (uint64_t)term + (node->number < 0);
    Constant constant = {
        fill_table, table,
        hash_bytes(angles->constant, shape_count(angles->shape) * sizeof(float), seed)};
    return mil_binary(
        mil, "mul", x,
        mil_constant(mil, DTYPE_F16, DIMS(1, 1, heads.size[2], heads.size[3]), constant));
}

void lower_rope(Lowering *l, const Node *node) {
    Tensor y = rope_term(l, node, COSINE);
    y = mil_binary(l->mil, "add", y, rope_term(l, node, FROM_BELOW));
    y = mil_binary(l->mil, "add", y, rope_term(l, node, FROM_ABOVE));
    lower_define(l, node->output[0], y);
}

/* Heads are [1, KV heads * batch, length * group, size]: the query heads that share a KV head are
 * further rows against the same keys, so no key or value is repeated. All sizes are padded. */
typedef struct Heads {
    size_t kv, batch, length, size;
} Heads;

static Tensor split_heads(Lowering *l, Heads h, const Value *value) {
    size_t group = value->shape.rows.groups / h.kv;
    Tensor x = mil_reshape(l->mil, lower_value(l, value),
                           DIMS(1, h.kv, group * h.size, h.batch * h.length));
    return mil_reshape(l->mil, mil_transpose(l->mil, x),
                       DIMS(1, h.kv * h.batch, h.length * group, h.size));
}

static void join_heads(Lowering *l, Heads h, const Value *value, Tensor x) {
    size_t group = value->shape.rows.groups / h.kv;
    x = mil_reshape(l->mil, x, DIMS(1, h.kv, h.batch * h.length, group * h.size));
    lower_define(l, value, mil_transpose(l->mil, x));
}

static void fill_causal_mask(const void *context, void *zeroed, Dims dims) {
    (void)context;
    size_t rows = dims.size[2], length = dims.size[3];
    for (size_t row = 0; row < rows; row++)
        mask_row((uint16_t *)zeroed + row * length, length, 0, row / (rows / length));
}

static Tensor add_mask(Lowering *l, Heads h, Tensor scores, const Value *starts) {
    Mil *mil = l->mil;
    size_t rows = scores.dims.size[2];
    if (!starts)
        return mil_binary(mil, "add", scores,
                          mil_constant(mil, DTYPE_F16, DIMS(1, 1, rows, h.length),
                                       (Constant){fill_causal_mask, NULL, 0}));
    Tensor mask = mil_reshape(mil, lower_mask_input(l, starts, rows / h.length),
                              DIMS(1, 1, h.batch * rows, h.length));
    Tensor by_head = mil_reshape(mil, scores, DIMS(1, h.kv, h.batch * rows, h.length));
    return mil_reshape(mil, mil_binary(mil, "add", by_head, mask), scores.dims);
}

void lower_attention(Lowering *l, const Node *node) {
    Mil *mil = l->mil;
    Shape keys = node->input[1]->shape;
    Heads h = {keys.rows.groups, keys.cols.groups, padded_size(keys.cols), padded_size(keys.rows)};
    float scale = 1 / sqrtf((float)keys.rows.size);
    Tensor q = mil_scalar(mil, "mul", split_heads(l, h, node->input[0]), scale);
    Tensor k = split_heads(l, h, node->input[1]);
    Tensor v = split_heads(l, h, node->input[2]);
    Tensor scores = add_mask(l, h, mil_matmul(mil, q, false, k, true), node->input[3]);
    Tensor p = mil_softmax(mil, scores, 3);
    if (node->op == OP_ATTENTION) {
        join_heads(l, h, node->output[0], mil_matmul(mil, p, false, v, false));
        return;
    }
    Tensor dy = split_heads(l, h, node->input[4]);
    Tensor dp = mil_matmul(mil, dy, false, v, true);
    Tensor mean = mil_reduce(mil, "reduce_sum", mil_binary(mil, "mul", p, dp), 3);
    Tensor dscores = mil_binary(mil, "mul", p, mil_binary(mil, "sub", dp, mean));
    Tensor dq = mil_matmul(mil, dscores, false, mil_scalar(mil, "mul", k, scale), false);
    join_heads(l, h, node->output[0], dq);
    join_heads(l, h, node->output[1], mil_matmul(mil, dscores, true, q, false));
    join_heads(l, h, node->output[2], mil_matmul(mil, p, true, dy, false));
}
