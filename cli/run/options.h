/* The options of `train`, which `plan` takes too. */
#pragma once

#include "common.h"

typedef struct RunOptions {
    anneal_train_options train;
    const char *out, *valid, *loss_scale, *dtype;
    uint64_t save_every, eval_every;
    double minutes;
    bool scratch, resume, overwrite;
} RunOptions;

extern RunOptions run_options;
extern const Flag run_flags[], training_flags[], placement_flags[];

#define RUN_FLAG_GROUPS                                                                            \
    model_flags, data_flags, tokenizer_flags, run_flags, shape_flags, training_flags, seed_flags,  \
        device_flags, placement_flags

/* Completes run_options.train from the other flags. */
bool run_options_settle(anneal_error *error);
