/* The options of `train`, which `plan` takes too. */
#pragma once

#include "common.h"

typedef struct RunOptions {
    anneal_train_options train;
    const char *out, *valid, *loss_scale, *dtype, *sample, *sample_chat;
    uint64_t save_every, eval_every;
    size_t lora_rank;
    double minutes, lora_alpha;
    bool scratch, resume, overwrite, narrow_base, compact;
} RunOptions;

extern RunOptions run_options;
extern const Flag run_flags[], training_flags[], placement_flags[];

#define RUN_FLAG_GROUPS                                                                            \
    model_flags, data_flags, tokenizer_flags, chat_flags, run_flags, shape_flags, training_flags,  \
        seed_flags, device_flags, placement_flags

anneal_model_options run_model_options(void);

/* Completes run_options.train from the other flags. A new run that trains an adapter has defaults
 * of its own. */
bool run_options_settle(const anneal_model *model, anneal_error *error);
