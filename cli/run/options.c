#include "run/options.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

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
    {"--epochs", "X", "Passes over the data, in place of --steps (default with an adapter: 3)",
     .real = &T.epochs, .positive = true, .keeping = NOT_KEPT},
    {"--minutes", "N", "Save and stop after this long", .real = &O.minutes, .positive = true,
     .keeping = NOT_KEPT},
    {"--save-every", "N", "Steps between checkpoints (default: ten minutes' worth)",
     .count = &O.save_every, .keeping = KEPT_UNLESS_GIVEN},
    {"--valid", "D", "Held-out data to score at the end", .text = &O.valid,
     .keeping = KEPT_UNLESS_GIVEN},
    {"--eval-every", "N", "Also score it every N steps, and keep the best model in DIR/best",
     .count = &O.eval_every, .keeping = KEPT_UNLESS_GIVEN},
    {"--sample", "TEXT", "Continue this text at each validation, and at the end", .text = &O.sample,
     .keeping = KEPT_UNLESS_GIVEN},
    {"--sample-chat", "TEXT", "Or answer it, as a chat", .text = &O.sample_chat,
     .keeping = KEPT_UNLESS_GIVEN},
    {"--dtype", "fp32|fp16|bf16", "The type of the saved model (default fp32)", .text = &O.dtype,
     .keeping = KEPT_UNLESS_GIVEN},
    {0},
};

const Flag training_flags[] = {
    {"--lora", "RANK",
     "Train a new adapter on every linear layer in the blocks, and freeze the rest. The defaults "
     "become --seq 512 --accum 2 --lr 2e-4 --warmup 10 --weight-decay 0",
     .size = &O.lora_rank, .positive = true},
    {"--lora-alpha", "X", "The adapter's scale times its rank (default: twice the rank)",
     .real = &O.lora_alpha, .positive = true},
    {"--narrow-base", NULL, "Hold an adapter's fp32 base model in bf16", .on = &O.narrow_base},
    {"--compact-vocab", NULL,
     "Take the softmax over only the ids in the data. It is faster, but the other ids learn "
     "nothing, and the steps' losses look lower",
     .on = &O.compact},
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

anneal_model_options run_model_options(void) {
    anneal_model_options options = common_model_options();
    options.scratch = O.scratch;
    options.lora_rank = O.lora_rank;
    options.lora_alpha = O.lora_alpha;
    options.narrow_base = O.narrow_base;
    return options;
}

#define UNLESS_GIVEN(variable, value) (variable) = flag_given(&(variable)) ? (variable) : (value)

static void suit_fine_tuning(void) {
    UNLESS_GIVEN(common.seq, 512);
    UNLESS_GIVEN(T.accum, 2);
    UNLESS_GIVEN(T.lr, 2e-4);
    UNLESS_GIVEN(T.warmup, 10);
    UNLESS_GIVEN(T.weight_decay, 0);
    UNLESS_GIVEN(T.epochs, flag_given(&T.steps) ? 0 : 3);
}

bool run_options_settle(const anneal_model *model, anneal_error *error) {

    if (!O.resume && anneal_model_has_adapter(model))
        suit_fine_tuning();

    if (!common.chat_time)
        common.chat_time = (uint64_t)time(NULL);
    T.seq = common.seq;
    T.batch = common.batch;
    T.seed = common.seed;
    if (!O.loss_scale || strcmp(O.loss_scale, "auto") == 0)
        return true;
    return flag_store(&(Flag){"--loss-scale", "auto|N", .real = &T.loss_scale, .positive = true},
                      O.loss_scale, error);
}
