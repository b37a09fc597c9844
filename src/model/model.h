/* A model's parameters. Opening one only maps its files, so that a job can be planned, and
 * refused, before any weight is in memory. */
#pragma once

#include "base/arena.h"
#include "base/pool.h"
#include "formats/config.h"
#include "formats/safetensors.h"
#include "graph/tensor.h"

typedef enum Projection { QUERY, KEY, VALUE, OUTPUT, GATE, UP, DOWN, PROJECTION_COUNT } Projection;

/* weight x + bias; the bias may be NULL.
 * Attention's channels are an Axis of {heads, head size}, and all others are flat. */
typedef struct Linear {
    Parameter *weight, *bias;
} Linear;

typedef struct Layer {
    Parameter *attention_norm, *ffn_norm;
    Parameter *query_norm, *key_norm; /* [head size], or NULL */
    Linear linear[PROJECTION_COUNT];
} Layer;

/* A parameter, and where its values come from. */
typedef struct Weight {
    Parameter parameter;
    const SafeTensor *stored; /* NULL to start as `start` + `deviation` times a normal variate */
    const char *file;
    float start, deviation;
    bool ends_branch; /* a residual scale can be folded into it */
    size_t owned_bytes;
} Weight;

/* The tokenizer's files and the like, which saving carries over unchanged. */
enum { COMPANION_COUNT = 9 };
extern const char *const companion_names[COMPANION_COUNT];

typedef struct Model {
    Config config;
    Parameter *embedding, *final_norm;
    Parameter *classifier; /* the embedding itself when tied */
    Layer *layers;
    Weight **weights; /* each once, in a fixed order */
    size_t weight_count;

    const char *source;                     /* as it was named */
    const char *folder;                     /* NULL for a preset */
    const char *tokenizer;                  /* "bytes", a path, or NULL for none */
    MappedFile companions[COMPANION_COUNT]; /* mapped, so that they outlast their folder */
    uint64_t seed;
    SafeFile *files;
    size_t file_count;
    Arena arena;
} Model;

typedef struct ModelOptions {
    bool scratch; /* take the shape and tokenizer, and start from random weights */
    uint64_t seed;
    anneal_listener listener;
} ModelOptions;

/* `source` is a preset or a Hugging Face folder. In a new model nothing is trainable, and no
 * parameter has `data`. */
Model *model_open(const char *source, const ModelOptions *options, anneal_error *error);

/* As transformers starts one: matrices normal with deviation 0.02, gains 1, biases 0. */
Model *model_create(const Config *config, uint64_t seed, anneal_error *error);

void model_free(Model *model); /* accepts NULL */

/* `name` is "deepnet" or "none"; NULL keeps the model's own. The weights stay as they are. */
bool model_set_residual_scale(Model *model, const char *name, anneal_error *error);

/* Names the tokenizer that saving carries over. */
bool model_set_tokenizer(Model *model, const char *tokenizer, anneal_error *error);

/* Call it before planning, and model_load_weights after that. */
void model_set_trainable(Model *model, bool trainable);

/* What the weights take once loaded, those that are used in place from a file included. */
double model_weight_bytes(const Model *model);
double model_parameter_count(const Model *model);
double model_trainable_count(const Model *model);

/* Gives every parameter its `data`, and names any that is not finite. Values that are already in
 * memory are kept. Trainable parameters and vectors are fp32; the rest keep their file's type. */
bool model_load_weights(Model *model, anneal_error *error);
