/* What decides a model's mathematics. */
#pragma once

#include "base/error.h"

typedef enum Family { FAMILY_LLAMA, FAMILY_MISTRAL, FAMILY_QWEN2, FAMILY_QWEN3 } Family;

typedef struct Rope {
    double theta;
    /* llama3 scaling, where factor is not 0 */
    double factor, low_frequency_factor, high_frequency_factor, original_positions;
} Rope;

enum { MAX_STOP_TOKENS = 16 };

typedef struct Config {
    Family family;
    size_t vocabulary, width, ffn_width, layers, heads, kv_heads, head_size;
    size_t max_positions;
    size_t sliding_window; /* 0 for none; a longer sequence is refused */
    float norm_epsilon;
    float residual_scale; /* multiplies both branches of every block; 1 for none */
    Rope rope;
    bool tied, qk_norm, qkv_bias, output_bias, ffn_bias;
    int32_t bos_token; /* -1 for none */
    int32_t stop_tokens[MAX_STOP_TOKENS];
    size_t stop_token_count;
} Config;
