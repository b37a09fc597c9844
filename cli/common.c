#include "common.h"

Common common = {
    .seq = 256,
    .batch = 1,
    .seed = 42,
    .device = {.size = sizeof(anneal_device_options), .listener = {.hear = print_event}},
};

static const char model_help[] =
    "A preset (tiny, stories15m, stories110m, qwen3_06b), a Hugging Face folder, a Hub name, a "
    "llama2.c .bin or a maderix/ANE checkpoint";
static const char adapter_help[] = "A PEFT or mlx-lm LoRA folder";

const Flag model_flags[] = {
    {"--model", "M", model_help, .text = &common.model, .required = true},
    {"--adapter", "DIR", adapter_help, .text = &common.adapter},
    {0},
};

const Flag optional_model_flags[] = {
    {"--model", "M", model_help, .text = &common.model},
    {"--adapter", "DIR", adapter_help, .text = &common.adapter},
    {0},
};

const Flag tokenizer_flags[] = {
    {"--tokenizer", "T",
     "A tokenizer.json or its folder, a llama2.c tokenizer.bin, or bytes (default: the model's)",
     .text = &common.tokenizer},
    {0},
};

const Flag data_flags[] = {
    {"--data", "D",
     "A token .bin, text, JSONL, or a folder of shards or of train.jsonl and valid.jsonl",
     .text = &common.data},
    {0},
};

const Flag shape_flags[] = {
    {"--seq", "N", "Tokens in a sequence (default 256)", .size = &common.seq, .positive = true},
    {"--batch", "N", "Sequences in a batch (default 1)", .size = &common.batch, .positive = true},
    {0},
};

const Flag seed_flags[] = {
    {"--seed", "N", "Seed of everything random (default 42)", .seed = &common.seed},
    {0},
};

const Flag device_flags[] = {
    {"--device", "auto|ane|cpu|sim",
     "Where to run; auto is the Neural Engine where there is one, else the CPU",
     .text = &common.device.name},
    {"--chip", "m1|m2|m3|m4|m5", "The chip that sim and plan assume (default m4)",
     .text = &common.device.chip},
    {"--profile", "auto|portable|fast",
     "How much to ask of the engine; auto takes the fastest that passes the self-test",
     .text = &common.device.profile},
    {"--threads", "N", "Host threads (default: one for each performance core)",
     .size = &common.device.threads, .positive = true},
    {"--arithmetic", "blas|exact", "How sim computes; exact suits only small models (default blas)",
     .text = &common.device.arithmetic},
    {"--sim-rules", "IDS", "Disputed hardware rules for sim to enforce, separated by commas",
     .text = &common.device.rules},
    {0},
};

anneal_model_options common_model_options(void) {
    anneal_model_options options = ANNEAL_MODEL_OPTIONS;
    options.adapter = common.adapter;
    options.seed = common.seed;
    options.listener = listener;
    return options;
}
