/* A corpus cut into sequences of one length. Reading changes nothing, so a position in the data is
 * just a number. */
#pragma once

#include "formats/batch.h"
#include "formats/data/corpus.h"

typedef struct Dataset {
    const Corpus *corpus;
    size_t length;
    bool whole_windows; /* for training; otherwise each stream's shorter last window counts too */
    size_t count;       /* of sequences */
} Dataset;

/* Borrows the corpus. Fails if it has an id outside the vocabulary, or makes no sequence. */
bool dataset_cut(Dataset *dataset, const Corpus *corpus, size_t length, bool whole_windows,
                 size_t vocabulary, anneal_error *error);

/* Writes a sequence at place `slot` of the batch. From `count` on, they are all padding. */
void dataset_read(const Dataset *dataset, size_t index, const Batch *batch, size_t slot);

/* The index of sequence `number` in an endless stream that uses each once in every epoch, in an
 * order that depends on the seed and the epoch. */
size_t dataset_shuffled(const Dataset *dataset, uint64_t seed, uint64_t number);
