#include "formats/data/dataset.h"

#include "base/random.h"

/* A window's last token is the next one's first, so every token but the first is predicted once. */
static size_t windows_in(const Dataset *d, const Stream *stream) {
    size_t targets = stream->count ? stream->count - 1 : 0;
    return d->whole_windows ? targets / d->length : divide_up(targets, d->length);
}

bool dataset_cut(Dataset *d, const Corpus *corpus, size_t length, bool whole_windows,
                 size_t vocabulary, anneal_error *error) {
    *d = (Dataset){corpus, length, whole_windows, 0};
    for (const Stream *s = corpus->streams; s < corpus->streams + corpus->stream_count; s++) {
        if (windows_in(d, s) == 0)
            return fail(error, "%s is too short: it has %zu tokens, and %s needs %zu", s->path,
                        s->count, whole_windows ? "one window at this --seq" : "a prediction",
                        whole_windows ? length + 1 : 2);
        d->count += windows_in(d, s);
    }
    return corpus_check_vocabulary(corpus, vocabulary, error);
}

void dataset_read(const Dataset *d, size_t index, const Batch *batch, size_t slot) {
    const Stream *stream = index < d->count ? d->corpus->streams : NULL;
    for (; stream && index >= windows_in(d, stream); stream++)
        index -= windows_in(d, stream);
    for (size_t t = 0, at = index * d->length; t < d->length; t++, at++) {
        bool real = stream && at + 1 < stream->count;
        batch->ids[slot * d->length + t] = real ? (int32_t)stream_id(stream, at) : 0;
        batch->targets[slot * d->length + t] = real ? (int32_t)stream_id(stream, at + 1) : -1;
        batch->starts[slot * d->length + t] = 0;
    }
}

/* A Feistel network permutes a power of four; repeating it until the result is in range permutes
 * the range, with no table. */
size_t dataset_shuffled(const Dataset *d, uint64_t seed, uint64_t number) {
    uint64_t key = random_stream(seed, number / d->count).state, index = number % d->count;
    unsigned bits = 1;
    while ((uint64_t)1 << 2 * bits < d->count)
        bits++;
    uint64_t mask = ((uint64_t)1 << bits) - 1;
    do {
        for (uint64_t round = 0; round < 6; round++) {
            uint64_t low = index & mask;
            index = low << bits | ((index >> bits ^ random_stream(key + round, low).state) & mask);
        }
    } while (index >= d->count);
    return index;
}
