/* Tokenizers and data sets. */
#ifndef ANNEAL_DATA_H
#define ANNEAL_DATA_H

#include "core.h"

typedef struct anneal_tokenizer anneal_tokenizer;

typedef struct anneal_tokenizer_options {
    size_t size;
    anneal_listener listener;
} anneal_tokenizer_options;

#define ANNEAL_TOKENIZER_OPTIONS                                                                   \
    ((anneal_tokenizer_options){.size = sizeof(anneal_tokenizer_options)})

/* `source` is "bytes". The caller owns the result; no argument is retained. */
ANNEAL_API anneal_tokenizer *anneal_tokenizer_open(const char *source,
                                                   const anneal_tokenizer_options *options,
                                                   anneal_error *error);

/* Accepts NULL. */
ANNEAL_API void anneal_tokenizer_free(anneal_tokenizer *tokenizer);

typedef struct anneal_data anneal_data;

typedef struct anneal_data_options {
    size_t size;
    anneal_listener listener;
} anneal_data_options;

#define ANNEAL_DATA_OPTIONS ((anneal_data_options){.size = sizeof(anneal_data_options)})

/* `path` is a token file (.bin), a folder of them, or text. Token files are mapped, not loaded,
 * and need no tokenizer. The caller owns the result; no argument is retained. */
ANNEAL_API anneal_data *anneal_data_open(const char *path, const anneal_tokenizer *tokenizer,
                                         const anneal_data_options *options, anneal_error *error);

/* Accepts NULL. First free the trainers that use it. */
ANNEAL_API void anneal_data_free(anneal_data *data);

#endif
