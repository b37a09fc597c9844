/* The options that several commands share. A command lists the groups that it takes. */
#pragma once

#include "command.h"
#include "output.h"

typedef struct Common {
    const char *model, *adapter, *tokenizer, *data;
    size_t seq, batch;
    uint64_t seed;
    anneal_device_options device; /* ready for anneal_device_open, with the listener */
} Common;

extern Common common;

extern const Flag model_flags[];          /* --model, which is required, and --adapter */
extern const Flag optional_model_flags[]; /* the same, where the command has a default */
extern const Flag tokenizer_flags[];      /* --tokenizer */
extern const Flag data_flags[];           /* --data */
extern const Flag shape_flags[];          /* --seq, --batch */
extern const Flag seed_flags[];           /* --seed */
/* --device, --chip, --profile, --threads, --arithmetic, --sim-rules */
extern const Flag device_flags[];

/* For anneal_model_open: the adapter, the seed and the listener. */
anneal_model_options common_model_options(void);
