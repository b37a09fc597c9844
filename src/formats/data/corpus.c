#include "formats/data/corpus.h"

#include "base/hash.h"
#include "formats/text/impostor.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { LLMC_HEADER = 1024, LLMC_GPT2 = 20240520, LLMC_LLAMA3 = 20240801 };

#define MAX_TEXT_BYTES ((size_t)16 << 30)

/* Headerless 16-bit ids, or one of llm.c's two forms. */
static bool read_token_file(Stream *s, anneal_error *error) {
    if (!file_map(&s->file, s->path, error) ||
        !refuse_impostor(s->file.data, s->file.size, s->path, error))
        return false;
    uint32_t header[3] = {0};
    memcpy(header, s->file.data, min_size(s->file.size, sizeof header));
    bool wide = header[0] == LLMC_LLAMA3, headed = wide || header[0] == LLMC_GPT2;
    s->id_size = wide ? 4 : 2;
    s->header_size = headed ? LLMC_HEADER : 0;
    s->count = headed ? header[2] : s->file.size / 2;
    s->ids = s->file.data + min_size(s->header_size, s->file.size);
    if (headed && header[1] != (wide ? 7 : 1))
        return fail(error, "%s is an llm.c token file of unknown version %" PRIu32, s->path,
                    header[1]);
    if (s->file.size == s->header_size + s->count * s->id_size)
        return true;
    if (headed)
        return fail(error,
                    "%s: its header promises %zu tokens, but it has %zu bytes: is it cut short?",
                    s->path, s->count, s->file.size);
    return fail(error,
                "%s has an odd number of bytes (%zu), so it is no whole file of 16-bit token ids",
                s->path, s->file.size);
}

static bool read_text(Stream *s, bool bytes, anneal_error *error) {
    if (!text_read(&s->text, s->path, MAX_TEXT_BYTES, error))
        return false;
    if (path_has_extension(s->path, ".jsonl") || path_has_extension(s->path, ".json"))
        return fail(error, "%s: JSON data is not supported; give plain text or a token .bin",
                    s->path);
    s->ids = (const unsigned char *)s->text.data;
    s->count = s->text.size;
    s->id_size = 1;
    return bytes || fail(error,
                         "%s is text, which needs a tokenizer: pass --tokenizer bytes, or "
                         "give a token .bin",
                         s->path);
}

/* A piece at a time, so that a large file does not stay in memory. */
static void survey(Corpus *corpus, Stream *s) {
    enum { PIECE = 1 << 22 };
    for (size_t first = 0; first < s->count; first += PIECE) {
        size_t count = min_size(s->count - first, PIECE);
        const unsigned char *piece = s->ids + first * s->id_size;
        for (size_t i = first; i < first + count; i++) {
            uint32_t id = stream_id(s, i);
            s->highest = id > s->highest ? id : s->highest;
        }
        corpus->fingerprint = hash_bytes(piece, count * s->id_size, corpus->fingerprint);
        if (s->file.data)
            file_drop_pages(piece, count * s->id_size);
    }
}

static bool add_stream(Corpus *corpus, const char *path, bool bytes, anneal_error *error) {
    Stream *grown =
        arena_grow(&corpus->arena, corpus->streams, corpus->stream_count, sizeof *grown);
    const char *kept = arena_format(&corpus->arena, "%s", path);
    if (!grown || !kept)
        return fail_memory(error, "opening the data");
    corpus->streams = grown;
    Stream *s = &grown[corpus->stream_count++];
    *s = (Stream){.path = kept};
    if (!(path_has_extension(path, ".bin") ? read_token_file(s, error)
                                           : read_text(s, bytes, error)))
        return false;
    survey(corpus, s);
    return true;
}

static int is_shard(const struct dirent *entry) {
    return entry->d_name[0] != '.' && path_has_extension(entry->d_name, ".bin");
}

static int by_name(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name); /* alphasort would depend on the locale */
}

static bool add_shards(Corpus *corpus, const char *folder, anneal_error *error) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_shard, by_name);
    if (count < 0)
        return fail(error, "cannot read %s: %s", folder, strerror(errno));
    bool ok = count > 0 || fail(error, "the folder %s holds no token .bin files", folder);
    for (int i = 0; i < count; i++) {
        ok = ok && add_stream(corpus, path_join(folder, entries[i]->d_name).text, false, error);
        free(entries[i]);
    }
    free(entries);
    return ok;
}

bool corpus_open(Corpus *corpus, const char *path, bool bytes, anneal_error *error) {
    *corpus = (Corpus){0};
    if (!(corpus->path = arena_format(&corpus->arena, "%s", path)))
        return fail_memory(error, "opening the data");
    return path_is_directory(path) ? add_shards(corpus, path, error)
                                   : add_stream(corpus, path, bytes, error);
}

void corpus_close(Corpus *corpus) {
    for (size_t i = 0; i < corpus->stream_count; i++) {
        file_unmap(&corpus->streams[i].file);
        text_free(&corpus->streams[i].text);
    }
    arena_free(&corpus->arena);
}

bool corpus_check_vocabulary(const Corpus *corpus, size_t vocabulary, anneal_error *error) {
    for (const Stream *s = corpus->streams; s < corpus->streams + corpus->stream_count; s++)
        for (size_t i = 0; s->highest >= vocabulary && i < s->count; i++)
            if (stream_id(s, i) >= vocabulary)
                return fail(error,
                            "%s: the token at byte %zu has id %" PRIu32 ", outside the model's "
                            "vocabulary of %zu: was it made with another tokenizer?",
                            s->path, s->header_size + i * s->id_size, stream_id(s, i), vocabulary);
    return true;
}
