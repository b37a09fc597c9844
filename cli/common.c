#include "common.h"

#include <stdlib.h>
#include <string.h>

Common common = {
    .seq = 256,
    .batch = 1,
    .seed = 42,
    .device = {.size = sizeof(anneal_device_options), .listener = {.hear = print_event}},
};

const Flag model_flags[] = {
    {"--model", "M",
     "A preset (tiny, stories15m, stories110m, qwen3_06b), a Hub name, a Hugging Face or adapter "
     "folder, a llama2.c .bin, or a maderix/ANE checkpoint",
     .text = &common.model},
    {"--adapter", "DIR", "A PEFT or mlx-lm LoRA folder", .text = &common.adapter},
    {0},
};

const Flag tokenizer_flags[] = {
    {"--tokenizer", "T",
     "tokenizer.json or its folder, llama2.c's tokenizer.bin, or bytes (default: the model's)",
     .text = &common.tokenizer},
    {0},
};

const Flag data_flags[] = {
    {"--data", "D",
     "A token .bin, text, JSONL, or a folder of shards or of train.jsonl and valid.jsonl",
     .text = &common.data, .keeping = KEPT_UNLESS_GIVEN},
    {0},
};

const Flag chat_flags[] = {
    {"--train-on", "assistant|last|all",
     "The targets in a chat: each assistant turn (default), the last one, or every token",
     .text = &common.train_on},
    {"--chat-time", "N",
     "Unix time for chat templates that write the date (default: when the run began)",
     .count = &common.chat_time},
    {0},
};

const Flag quantize_flags[] = {
    {"--quantize", "none|w8|w8a8", "int8 weights, or int8 weights and activations (default none)",
     .text = &common.quantize},
    {"--calibrate", "D", "Data that sets the scales of w8a8 (default: a built-in English text)",
     .text = &common.calibrate},
    {0},
};

const Flag shape_flags[] = {
    {"--seq", "N", "Tokens in a sequence (default 256)", .size = &common.seq, .positive = true},
    {"--batch", "N", "Sequences in a batch (default 1)", .size = &common.batch, .positive = true},
    {0},
};

const Flag seed_flags[] = {
    {"--seed", "N", "Seed of everything random (default 42)", .count = &common.seed},
    {0},
};

const Flag device_flags[] = {
    {"--device", "auto|ane|cpu|sim",
     "Where to run; auto is the Neural Engine where there is one, else the CPU",
     .text = &common.device.name, .keeping = KEPT_UNLESS_GIVEN},
    {"--chip", "m1|m2|m3|m4|m5", "The chip that sim and plan assume (default m4)",
     .text = &common.device.chip, .keeping = KEPT_UNLESS_GIVEN},
    {"--profile", "auto|portable|fast",
     "How much to ask of the engine; auto takes the fastest that passes the self-test",
     .text = &common.device.profile, .keeping = KEPT_UNLESS_GIVEN},
    {"--threads", "N", "Host threads (default: one for each performance core)",
     .size = &common.device.threads, .keeping = KEPT_UNLESS_GIVEN, .positive = true},
    {"--arithmetic", "blas|exact", "How sim computes; exact suits only small models (default blas)",
     .text = &common.device.arithmetic, .keeping = KEPT_UNLESS_GIVEN},
    {"--sim-rules", "IDS", "Disputed hardware rules for sim to enforce, separated by commas",
     .text = &common.device.rules, .keeping = KEPT_UNLESS_GIVEN},
    {0},
};

anneal_model_options common_model_options(void) {
    anneal_model_options options = ANNEAL_MODEL_OPTIONS;
    options.tokenizer = common.tokenizer;
    options.adapter = common.adapter;
    options.seed = common.seed;
    options.listener = listener;
    return options;
}

bool job_open(Job *job, const char *model, const anneal_model_options *options,
              anneal_error *error) {
    return (model || refuse(error, "name a model with --model M")) &&
           (job->model = anneal_model_open(model, options, error)) &&
           (job->device || (job->device = anneal_device_open(&common.device, error)));
}

bool job_open_tokenizer(Job *job, const char *source, anneal_error *error) {
    anneal_tokenizer_options options = ANNEAL_TOKENIZER_OPTIONS;
    options.listener = listener;
    return !source || job->tokenizer ||
           (job->tokenizer = anneal_tokenizer_open(source, &options, error));
}

bool job_open_data(Job *job, anneal_data **data, const char *path, anneal_error *error) {
    anneal_data_options options = ANNEAL_DATA_OPTIONS;
    options.listener = listener;
    options.train_on = common.train_on;
    options.time = common.chat_time;
    options.validation = data == &job->validation;
    return job_open_tokenizer(job, job->model ? anneal_model_tokenizer(job->model) : NULL, error) &&
           (*data = anneal_data_open(path, job->tokenizer, &options, error));
}

bool job_start_generator(Job *job, anneal_generator_options *options, anneal_error *error) {
    const char *tokenizer = anneal_model_tokenizer(job->model);
    if (!tokenizer)
        return refuse(error, "the model has no tokenizer; name one with --tokenizer");
    if (!job_open_tokenizer(job, tokenizer, error) ||
        (common.calibrate && !job_open_data(job, &job->data, common.calibrate, error)))
        return false;
    options->seed = common.seed;
    options->quantize = common.quantize;
    options->calibration = job->data;
    return (job->generator = anneal_generator_create(job->model, job->device, options, error)) !=
           NULL;
}

void job_close(Job *job) {
    anneal_generator_free(job->generator);
    anneal_data_free(job->data);
    anneal_data_free(job->validation);
    anneal_tokenizer_free(job->tokenizer);
    anneal_model_free(job->model);
    anneal_device_free(job->device);
    *job = (Job){0};
}

int run_job(bool (*work)(Job *job, anneal_error *error)) {
    Job job = {0};
    anneal_error error;
    bool done = work(&job, &error);
    job_close(&job);
    return done ? STATUS_DONE : failure_status(&error);
}

const char *device_caveat(const char *device) {
    if (strcmp(device, "sim") == 0)
        return "Times are the simulator's on this machine, not a Neural Engine's.";
    return strcmp(device, "stand-in") == 0
               ? "Times are the stand-in's on this machine, not a Neural Engine's."
               : NULL;
}

anneal_meter *open_meter(void) {
    const char *root = getenv("ANNEAL_SYSTEM_ROOT");
    anneal_meter *meter = anneal_meter_open();
    if (meter && root && *root)
        print_warning("energy and power figures are the stand-in's, and measure nothing");
    return meter;
}
