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

/* `source` is "bytes", a tokenizer.json, a llama2.c tokenizer.bin, a model's folder or a Hub name.
 * The caller owns the result; no argument is retained. */
ANNEAL_API anneal_tokenizer *anneal_tokenizer_open(const char *source,
                                                   const anneal_tokenizer_options *options,
                                                   anneal_error *error);

/* Accepts NULL. */
ANNEAL_API void anneal_tokenizer_free(anneal_tokenizer *tokenizer);

/* One more than the highest id. */
ANNEAL_API size_t anneal_tokenizer_size(const anneal_tokenizer *tokenizer);

/* The three calls below return memory that the tokenizer owns: ids until it next returns ids, and
 * text until it next returns text. Text is valid UTF-8 and ends with a NUL, which `size` leaves
 * out. It may hold control characters: take care before showing it on a terminal. */

/* Encodes `size` bytes of UTF-8. `add_special` adds what the tokenizer puts around a text, such as
 * BOS; leave it off for the output of anneal_tokenizer_chat. */
ANNEAL_API const int32_t *anneal_tokenizer_encode(anneal_tokenizer *tokenizer, const char *text,
                                                  size_t size, bool add_special, size_t *count,
                                                  anneal_error *error);

/* `size` may be NULL. */
ANNEAL_API const char *anneal_tokenizer_decode(anneal_tokenizer *tokenizer, const int32_t *ids,
                                               size_t count, size_t *size, anneal_error *error);

/* Renders the chat template. `conversation` is JSON, like a row of training data:
 * {"messages": [...]}, optionally with "tools" and "chat_template_kwargs". `size` may be NULL. */
ANNEAL_API const char *anneal_tokenizer_chat(anneal_tokenizer *tokenizer, const char *conversation,
                                             bool add_generation_prompt, size_t *size,
                                             anneal_error *error);

typedef struct anneal_data anneal_data;

typedef struct anneal_data_options {
    size_t size;
    anneal_listener listener;
    bool validation;       /* of a folder that has a validation split, read that split */
    bool train_on_prompts; /* predict every token, not just the assistant's */
} anneal_data_options;

#define ANNEAL_DATA_OPTIONS ((anneal_data_options){.size = sizeof(anneal_data_options)})

/* `path` is a token file, text, JSON Lines, or a folder of one of those kinds. Token files need no
 * tokenizer. The caller owns the result; no argument is retained. */
ANNEAL_API anneal_data *anneal_data_open(const char *path, const anneal_tokenizer *tokenizer,
                                         const anneal_data_options *options, anneal_error *error);

/* Accepts NULL. First free the trainers that use it. */
ANNEAL_API void anneal_data_free(anneal_data *data);

/* Whether `path` is a folder with a validation split. */
ANNEAL_API bool anneal_data_has_validation(const char *path);

/* True for JSON Lines. In other data, each file counts as one row. */
ANNEAL_API bool anneal_data_has_rows(const anneal_data *data);
ANNEAL_API size_t anneal_data_row_count(const anneal_data *data);

/* Valid until the next call of anneal_data_read. Later releases may add fields at the end. */
typedef struct anneal_row {
    size_t count;
    const int32_t *ids;
    const bool *targets; /* whether ids[i] is predicted */
} anneal_row;

/* A row as training on sequences of `length` tokens sees it; a length of 0 cuts nothing. */
ANNEAL_API const anneal_row *anneal_data_read(anneal_data *data, size_t index, size_t length,
                                              anneal_error *error);

/* Writes every id as a token file: 16 bits each with no header, or llm.c's 32-bit form if an id
 * needs it. Such a file does not record targets. */
ANNEAL_API bool anneal_data_save(const anneal_data *data, const char *path, anneal_error *error);

#endif
