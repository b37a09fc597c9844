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

/* `source` is "bytes", a tokenizer.json, llama2.c's tokenizer.bin, a folder with either, or a Hub
 * name. The caller owns the result; no argument is retained. */
ANNEAL_API anneal_tokenizer *anneal_tokenizer_open(const char *source,
                                                   const anneal_tokenizer_options *options,
                                                   anneal_error *error);

/* Accepts NULL. */
ANNEAL_API void anneal_tokenizer_free(anneal_tokenizer *tokenizer);

/* The ids that the reference gives for UTF-8; with `framed`, its default first token too. The
 * caller releases the result with free. */
ANNEAL_API int32_t *anneal_tokenize(const anneal_tokenizer *tokenizer, const char *text,
                                    size_t size, bool framed, size_t *count, anneal_error *error);

/* A token's bytes, which may be part of a character. They last as long as the tokenizer. */
ANNEAL_API const char *anneal_token_text(const anneal_tokenizer *tokenizer, int32_t id,
                                         size_t *size);

typedef struct anneal_data anneal_data;

typedef struct anneal_data_options {
    size_t size;
    anneal_listener listener;
    const char *train_on; /* the targets of a chat: "assistant" (the default), "last" or "all" */
    uint64_t time;        /* for chat templates that write the date, in Unix seconds; 0 is now */
    bool validation;      /* of a folder, take valid.jsonl in place of train.jsonl */
} anneal_data_options;

#define ANNEAL_DATA_OPTIONS ((anneal_data_options){.size = sizeof(anneal_data_options)})

/* `path` is a token file (.bin), a folder of them, text, JSON Lines, or a folder with train.jsonl.
 * Token files are mapped, not loaded, and need no tokenizer. The caller owns the result; no
 * argument is retained. */
ANNEAL_API anneal_data *anneal_data_open(const char *path, const anneal_tokenizer *tokenizer,
                                         const anneal_data_options *options, anneal_error *error);

/* Whether `path` is a folder with valid.jsonl. */
ANNEAL_API bool anneal_data_has_validation(const char *path);

/* A row of JSON Lines, or the whole of any other file. */
typedef struct anneal_row {
    size_t count;
    size_t line; /* where it starts; 0 unless it is JSON */
} anneal_row;

/* False after the last. */
ANNEAL_API bool anneal_data_row(const anneal_data *data, size_t index, anneal_row *row);

/* A row's token, and whether training predicts it. */
ANNEAL_API int32_t anneal_data_token(const anneal_data *data, size_t row, size_t index,
                                     bool *is_target);

/* Writes a text's ids as a token file. */
ANNEAL_API bool anneal_data_save(const anneal_data *data, const char *path, anneal_error *error);

/* Fetches up to `shards` token files of "tinystories" into a folder. */
ANNEAL_API bool anneal_download(const char *name, const char *directory, size_t shards,
                                const anneal_listener *listener, anneal_error *error);

/* Accepts NULL. First free the trainers that use it. */
ANNEAL_API void anneal_data_free(anneal_data *data);

#endif
