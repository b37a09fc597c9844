/* Text to token ids and back. A tokenizer does not change once it is open. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

typedef struct Tokenizer Tokenizer;

enum { MAX_VOCABULARY = 1 << 22 };

/* `source` is "bytes", a tokenizer.json, a llama2.c tokenizer.bin, or a folder that holds one.
 * tokenizer_config.json and chat_template.jinja are read from beside a tokenizer.json. The
 * listener is not retained. */
Tokenizer *tokenizer_open(const char *source, const anneal_listener *listener, anneal_error *error);
void tokenizer_free(Tokenizer *tokenizer);

/* Whether tokenizer_open would find a tokenizer in this folder. */
bool tokenizer_is_in(const char *folder);

/* Fails if the tokenizer has ids that the model lacks, or is far too small to be the model's. */
bool tokenizer_check_fit(const Tokenizer *tokenizer, size_t model_vocabulary, anneal_error *error);

/* A growing list. An all-zero one is empty and ready. */
typedef struct Ids {
    int32_t *items;
    size_t count, capacity;
    bool failed; /* as in Buffer */
} Ids;

void ids_add(Ids *ids, int32_t id);
void ids_free(Ids *ids);

/* Appends the ids of UTF-8 text. `framed` adds what the reference adds by default, such as BOS;
 * the output of a chat template is encoded without. */
bool tokenizer_encode(const Tokenizer *tokenizer, const char *text, size_t size, bool framed,
                      Ids *ids, anneal_error *error);

/* The id of a piece as Token.piece spells it, or -1. */
int32_t tokenizer_find(const Tokenizer *tokenizer, const char *piece, size_t size);

/* Decodes a token at a time, into valid UTF-8: it holds back an unfinished character, and writes
 * U+FFFD for bytes that can't be one. Start with {.tokenizer = t}. */
typedef struct Decoder {
    const Tokenizer *tokenizer;
    bool skip_special;
    bool started; /* set it to continue a text, so that a leading space is kept */
    char held[4];
    size_t held_size;
} Decoder;

/* An id that the tokenizer lacks, such as a padding row of the model, gives no text. */
void decoder_add(Decoder *decoder, int32_t id, Buffer *text);
void decoder_finish(Decoder *decoder, Buffer *text);

typedef enum TokenizerKind {
    TOKENIZER_BYTES,
    TOKENIZER_BYTE_LEVEL,    /* GPT-2's spelling, with "Ġ" for a space */
    TOKENIZER_SENTENCEPIECE, /* "▁" for a space, and <0x0A> for a byte */
} TokenizerKind;

/* Numbered as in SentencePiece and GGUF. */
typedef enum TokenType {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,      /* an added token marked special */
    TOKEN_USER_DEFINED, /* any other added token */
    TOKEN_UNUSED,       /* a gap in the ids; its piece is empty */
    TOKEN_BYTE,
} TokenType;

typedef struct Token {
    const char *piece; /* as tokenizer.json spells it, for a llama2.c file too; NUL-terminated */
    const char *bytes; /* the text that it stands for */
    uint32_t piece_size, size;
    float score; /* higher merges first; from tokenizer.json, minus its first merge's rank */
    TokenType type;
} Token;

typedef struct Merge {
    int32_t left, right, result;
} Merge;

/* What exporters and data sets need to know. Absent ids are -1, and absent strings NULL. */
typedef struct Vocabulary {
    TokenizerKind kind;
    const char *path; /* of the file that was read, or "bytes" */
    bool from_llama2c;
    Token *tokens;
    size_t count;
    Merge *merges; /* by rank; for a llama2.c file, derived from the scores */
    size_t merge_count;
    int32_t bos, eos, unknown, pad;
    bool add_bos, add_eos, add_space; /* what framed encoding puts around a text */
    bool nfc, split_digits, ignore_merges;
    const char *pattern;       /* the last pattern that splits text into words */
    const char *chat_template; /* Jinja source */
} Vocabulary;

const Vocabulary *tokenizer_vocabulary(const Tokenizer *tokenizer);
