/* The tokens of a file or folder of training data, before any sequence length is chosen. */
#pragma once

#include "base/arena.h"
#include "formats/text/text.h"

/* The ids of one file. */
typedef struct Stream {
    const char *path;
    const unsigned char *ids;
    size_t count, id_size; /* 1, 2 or 4 bytes, little-endian */
    size_t header_size;
    uint32_t highest;
    MappedFile file;
    Text text;
} Stream;

static inline uint32_t stream_id(const Stream *stream, size_t index) {
    const unsigned char *at = stream->ids + index * stream->id_size;
    uint32_t id = at[0];
    for (size_t byte = 1; byte < stream->id_size; byte++)
        id |= (uint32_t)at[byte] << 8 * byte;
    return id;
}

typedef struct Corpus {
    const char *path;
    Stream *streams;
    size_t stream_count;
    uint64_t fingerprint; /* of the ids and boundaries; may be stored */
    Arena arena;
} Corpus;

/* Token files are mapped and read through once. Text is taken only with `bytes`, as its bytes.
 * Close the corpus even after a failure. */
bool corpus_open(Corpus *corpus, const char *path, bool bytes, anneal_error *error);
void corpus_close(Corpus *corpus);

/* The error names the file, the id and its offset. */
bool corpus_check_vocabulary(const Corpus *corpus, size_t vocabulary, anneal_error *error);
