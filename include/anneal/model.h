/* Loading and saving models. */
#ifndef ANNEAL_MODEL_H
#define ANNEAL_MODEL_H

#include "core.h"

typedef struct anneal_model anneal_model;

typedef struct anneal_model_options {
    size_t size;
    const char *adapter; /* a PEFT or mlx-lm LoRA folder to apply */
    bool scratch;        /* take only the shape, and start from random weights */
    uint64_t seed;       /* of random weights */
    anneal_listener listener;
} anneal_model_options;

#define ANNEAL_MODEL_OPTIONS                                                                       \
    ((anneal_model_options){.size = sizeof(anneal_model_options), .seed = 42})

/* `source` is a preset, a Hugging Face folder, a Hub name, a llama2.c model or a maderix/ANE
 * checkpoint. The caller owns the result; no argument is retained. */
ANNEAL_API anneal_model *anneal_model_open(const char *source, const anneal_model_options *options,
                                           anneal_error *error);

/* anneal_model_open with the default options. */
ANNEAL_API anneal_model *anneal_model_load(const char *source, anneal_error *error);

/* Accepts NULL. Free the model's trainers first: they borrow it. */
ANNEAL_API void anneal_model_free(anneal_model *model);

#endif
