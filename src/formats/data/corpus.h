/* The tokens of a file or folder of training data, before any sequence length is chosen. */
#pragma once

#include "formats/tokenizer/tokenizer.h"

typedef struct Corpus Corpus;

typedef struct CorpusOptions {
    const Tokenizer *tokenizer; /* may be NULL for token files */
    bool validation;            /* of a folder that has a validation split, read that split */
    bool train_on_prompts;
    anneal_listener listener;
} CorpusOptions;

/* `path` is a token file, text, JSON Lines, or a folder of one of those kinds. Token files are
 * mapped and read through once; the rest is tokenized into memory. No option is retained. */
Corpus *corpus_open(const char *path, const CorpusOptions *options, anneal_error *error);
void corpus_free(Corpus *corpus);

/* Whether `path` is a folder with a validation split, such as valid.jsonl or x_val_000.bin. */
bool corpus_has_validation(const char *path);

/* Whether `path` is text or JSON Lines, as far as names tell. */
bool corpus_needs_tokenizer(const char *path);

typedef struct CorpusInfo {
    const char *path;
    bool has_rows; /* JSON Lines; otherwise each file is one stream */
    size_t passages, tokens;
    uint64_t fingerprint; /* of the ids, targets and boundaries; may be stored */
    const int32_t *ids;   /* those that occur, ascending */
    size_t id_count;
} CorpusInfo;

const CorpusInfo *corpus_info(const Corpus *corpus);
