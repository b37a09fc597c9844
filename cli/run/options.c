#include "run/options.h"

#include <stdlib.h>
#include <string.h>

RunOptions run_options;

#define O run_options
#define T run_options.train

/* The library's defaults are no constant expression. */
__attribute__((constructor)) static void set_defaults(void) {
    T = ANNEAL_TRAIN_OPTIONS;
}

const Flag run_flags[] = {
    {"--out", "DIR", "Where the run and its result go (default runs/NAME)", "--ckpt",
     .text = &O.out, .keeping = NOT_KEPT},
    {"--scratch", NULL, "Start from random weights in the model's shape", .on = &O.scratch},
    {"--resume", NULL, "Continue the run in DIR with its own options; --steps sets a new total",
     .on = &O.resume, .keeping = NOT_KEPT},
    {"--overwrite", NULL, "Replace a run that DIR holds", .on = &O.overwrite, .keeping = NOT_KEPT},
    {"--steps", "N", "Batches to train on (default 10000)", .count = &T.steps, .positive = true,
     .keeping = KEPT_UNLESS_GIVEN},
    {"--minutes", "N", "Save and stop after this long", .real = &O.minutes, .positive = true,
     .keeping = NOT_KEPT},
    {"--save-every", "N", "Steps between checkpoints (default: ten minutes' worth)",
     .count = &O.save_every, .keeping = KEPT_UNLESS_GIVEN},
    {"--valid", "D", "Held-out data to score at the end", .text = &O.valid,
     .keeping = KEPT_UNLESS_GIVEN},
    {"--eval-every", "N", "Also score it every N steps", .count = &O.eval_every,
     .keeping = KEPT_UNLESS_GIVEN},
    {"--dtype", "fp32|fp16|bf16", "The type of the saved model (default fp32)", .text = &O.dtype,
     .keeping = KEPT_UNLESS_GIVEN},
    {0},
};

const Flag training_flags[] = {
    {"--accum", "N", "Steps in an update (default 10)", .count = &T.accum, .positive = true},
    {"--lr", "X", "Peak learning rate (default 3e-4)", .real = &T.lr},
    {"--warmup", "N", "Steps over which the rate rises (default 100)", .count = &T.warmup},
    {"--schedule", "cosine|constant", "cosine, the default, ends at a tenth of the peak",
     .text = &T.schedule},
    {"--weight-decay", "X", "Of matrices, not of norms or biases (default 0.1)",
     .real = &T.weight_decay},
    {"--clip", "X", "Largest gradient norm; 0 for no limit (default 1)", .real = &T.clip},
    {"--beta1", "X", "AdamW's decay of the mean (default 0.9)", .real = &T.beta1},
    {"--beta2", "X", "AdamW's decay of the variance (default 0.95)", .real = &T.beta2},
    {"--eps", "X", "AdamW's epsilon (default 1e-8)", .real = &T.eps, .positive = true},
    {"--residual-scale", "deepnet|none",
     "Scale each branch by 1/sqrt(2 layers) (default: deepnet for the three larger presets)",
     .text = &T.residual_scale},
    {0},
};

const Flag placement_flags[] = {
    {"--loss-scale", "auto|N", "What multiplies gradients while they are in fp16 (default auto)",
     .text = &O.loss_scale, .keeping = KEPT_UNLESS_GIVEN},
    {"--pipeline", "dynamic|static",
     "dynamic, the default, passes weights as inputs; static bakes them in and compiles again "
     "after each update",
     .text = &T.pipeline, .keeping = KEPT_UNLESS_GIVEN},
    {"--weight-grads", "auto|host|engine", "Where weight gradients are worked out (default auto)",
     .text = &T.weight_grads, .keeping = KEPT_UNLESS_GIVEN},
    {"--no-ane-extras", NULL,
     "In the static pipeline, keep the classifier, softmax and RMSNorm backward on the host",
     .on = &T.no_ane_extras, .keeping = KEPT_UNLESS_GIVEN},
    {"--recompute", NULL, "Save memory by working activations out again going backward",
     .on = &T.recompute, .keeping = KEPT_UNLESS_GIVEN},
    {0},
};

bool run_options_settle(anneal_error *error) {
    T.seq = common.seq;
    T.batch = common.batch;
    T.seed = common.seed;
    if (!O.loss_scale || strcmp(O.loss_scale, "auto") == 0)
        return true;
    return flag_store(&(Flag){"--loss-scale", "auto|N", .real = &T.loss_scale, .positive = true},
                      O.loss_scale, error);
}
