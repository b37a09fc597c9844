/* A corpus cut or packed into sequences of one length. Reading changes nothing, so a position in
 * the data is just a number. */
#pragma once

#include "formats/batch.h"
#include "formats/data/corpus.h"

typedef struct Dataset Dataset;

typedef struct DatasetOptions {
    size_t length;
    size_t vocabulary; /* the model's; an id outside it is an error that names file and offset */
    bool training;     /* then a stream must fill at least one window */
    anneal_listener listener; /* hears of over-long and skipped rows; not retained */
} DatasetOptions;

/* Borrows the corpus. */
Dataset *dataset_create(const Corpus *corpus, const DatasetOptions *options, anneal_error *error);
void dataset_free(Dataset *dataset);

typedef struct DatasetInfo {
    size_t sequences;      /* in an epoch of dataset_sample */
    size_t walk_sequences; /* in dataset_walk */
    size_t targets;        /* in dataset_walk */
    bool packed;           /* Batch.starts may be other than 0 */
    double padding;        /* the share of an epoch's positions that hold no token */
    size_t long_rows;      /* conversations that were cut, and texts that were split */
    size_t skipped_rows;   /* left with no target */
} DatasetInfo;

const DatasetInfo *dataset_info(const Dataset *dataset);

/* Both write one sequence, at place `slot` of the batch. */

/* Sequence `number` of an endless stream that uses each window or row once in every epoch, in an
 * order that depends on the seed and the epoch. */
void dataset_sample(const Dataset *dataset, uint64_t seed, uint64_t number, const Batch *batch,
                    size_t slot);

/* Every target once. From walk_sequences on, sequences are all padding, to fill a last batch. */
void dataset_walk(const Dataset *dataset, size_t index, const Batch *batch, size_t slot);
