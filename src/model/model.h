/* A model's parameters. Opening one only maps its files, so that a job can be planned, and
 * refused, before any weight is in memory. */
#pragma once

#include "base/pool.h"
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

    /* A preset, a Hub name or an absolute path; "" after model_create. `pinned_source` opens the
     * same weights later: it adds "@COMMIT" to a Hub name. */
    const char *source, *pinned_source;
    const char *tokenizer; /* the absolute path of its file, "bytes", or NULL for none */
    bool random;           /* the weights start from the seed, not from files */
    size_t lora_rank;      /* the largest; 0 without an adapter */
    struct ModelStore *store;
} Model;

typedef struct ModelOptions {
    bool scratch;    /* take the shape and tokenizer, and start from random weights */
    bool shape_only; /* for planning: weight files are not fetched, and need not exist */
    uint64_t seed;
    anneal_listener listener; /* retained */
} ModelOptions;

/* `source` is a preset, a Hugging Face folder, a Hub name, a llama2.c model or a maderix/ANE
 * checkpoint. In a new model nothing is trainable, and no parameter has `data`. */
Model *model_open(const char *source, const ModelOptions *options, anneal_error *error);

/* As transformers starts one: matrices normal with deviation 0.02, gains 1, biases 0. */
Model *model_create(const Config *config, uint64_t seed, anneal_error *error);

void model_free(Model *model); /* accepts NULL */

/* `name` is "deepnet" or "none"; NULL keeps the model's own. The weights stay as they are. */
bool model_set_residual_scale(Model *model, const char *name, anneal_error *error);

/* Names the tokenizer that saving carries over: a file, its folder, a Hub name or "bytes". */
bool model_set_tokenizer(Model *model, const char *tokenizer, anneal_error *error);

/* A model takes one adapter. Both calls move `parameters`, but no Parameter, and leave the model
 * as it was if they fail. A fresh adapter covers every linear in the blocks; a loaded one, in
 * PEFT's or mlx-lm's form, may cover only some, and their ranks may differ. */
bool model_add_lora(Model *model, size_t rank, float alpha, uint64_t seed, anneal_error *error);
bool model_load_adapter(Model *model, const char *directory, anneal_error *error);

typedef enum Trainable { TRAIN_NOTHING, TRAIN_ADAPTER, TRAIN_EVERYTHING } Trainable;

/* Sets each parameter's `trainable` and `dtype`, so call it before planning, and
 * model_load_weights after it. Frozen matrices keep their file's type, or with `narrow` go from
 * fp32 to bf16; frozen random ones are bf16. Vectors and adapters are always fp32. */
void model_set_trainable(Model *model, Trainable trainable, bool narrow);

/* What the weights take once loaded, those that are used in place from a file included. */
double model_weight_bytes(const Model *model);

/* Gives every parameter its `data`, and names any that is not finite. Values that are already in
 * memory are kept. `pool` may be NULL; the result does not depend on it. */
bool model_load_weights(Model *model, Pool *pool, anneal_error *error);

/* Whether the source holds Adam's state, as a maderix/ANE checkpoint does, and its progress. */
typedef struct SourceProgress {
    uint64_t step, total_steps, updates; /* `updates` is Adam's t */
    float learning_rate, loss;
} SourceProgress;
bool model_source_progress(const Model *model, SourceProgress *progress);

/* Fills shape_count floats each, in the parameter's order; zeros where the source has none. */
bool model_read_moments(const Model *model, const Parameter *parameter, float *first, float *second,
                        anneal_error *error);
