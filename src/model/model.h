/* A model's parameters. Opening one only maps its files, so that a job can be planned, and
 * refused, before any weight is in memory. */
#pragma once

#include "formats/config.h"
#include "graph/tensor.h"

typedef enum Projection { QUERY, KEY, VALUE, OUTPUT, GATE, UP, DOWN, PROJECTION_COUNT } Projection;

/* weight x + bias + lora_scale lora_b lora_a x; all but the weight may be NULL.
 * Attention's channels are an Axis of {heads, head size}, and all others are flat. */
typedef struct Linear {
    Parameter *weight, *bias, *lora_a, *lora_b;
    float lora_scale;
} Linear;

typedef struct Layer {
    Parameter *attention_norm, *ffn_norm;
    Parameter *query_norm, *key_norm; /* [head size], or NULL */
    Linear linear[PROJECTION_COUNT];
} Layer;

typedef struct Model {
    Config config;
    Parameter *embedding, *final_norm;
    Parameter *classifier; /* the embedding itself when tied */
    Layer *layers;
    Parameter **parameters; /* each once, in a fixed order, adapters last */
    size_t parameter_count;
} Model;
