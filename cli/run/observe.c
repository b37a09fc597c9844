/* What a run records of itself between steps. */
#include "run/run.h"

#include <inttypes.h>
#include <math.h>
#include <time.h>
#include <unistd.h>

enum { SAMPLE_TOKENS = 100 };

#define SECONDS_BETWEEN_STATUSES 5.0

void run_publish(Run *run, json_t *record) {
    run_folder_log(&run->folder, record);
    if (json_output)
        record_print(record);
    else
        json_decref(record);
}

void run_log_status(Run *run) {
    double now = seconds_now(), cpu_seconds = (double)clock() / CLOCKS_PER_SEC;
    if (run->step > run->first_step + 1 && now - run->status_at < SECONDS_BETWEEN_STATUSES)
        return;
    json_t *record =
        report_record(anneal_trainer_report(run->trainer), anneal_device_name(run->job.device),
                      now - run->handover.started);
    record_text(record, "type", "status");
    record_count(record, "step", run->step);
    record_count(record, "total_steps", run_options.train.steps);
    record_count(record, "pid", (uint64_t)getpid());
    record_text(record, "model", common.model);
    record_number(
        record, "cpu_percent",
        run->status_at > 0 ? 100 * (cpu_seconds - run->cpu_seconds) / (now - run->status_at) : NAN);
    run_folder_log(&run->folder, record);
    json_decref(record);
    run->status_at = now;
    run->cpu_seconds = cpu_seconds;
}

static bool keep_if_best(Run *run, double loss, anneal_error *error) {
    anneal_save_options saving = ANNEAL_SAVE_OPTIONS;
    saving.dtype = run_options.dtype;
    if (!run_options.eval_every || loss >= run->best_loss || ranks.rank > 0)
        return true;
    run->best_loss = loss;
    return anneal_model_save(run->job.model, path_in(run_options.out, "best").text, &saving, error);
}

bool run_validate(Run *run, anneal_error *error) {
    anneal_score score;
    run->handover.owes_evaluation = true;
    if (!anneal_trainer_evaluate(run->trainer, run->job.validation, &score, error) ||
        !keep_if_best(run, score.loss, error))
        return false;
    run->handover.owes_evaluation = false;
    json_t *record = score_record(&score);
    record_count(record, "step", run->step);
    run_publish(run, record);
    print_notice("step %" PRIu64 "  validation loss %.4f", run->step, score.loss);
    return true;
}

static void show_sample(Run *run, const char *prompt, const anneal_reply *reply) {
    json_t *record = record_new("sample");
    record_count(record, "step", run->step);
    record_text(record, "prompt", prompt);
    record_bytes(record, "text", reply->text, reply->text_size);
    run_publish(run, record);
    print_notice("step %" PRIu64 "  sample: %s%s%s", run->step, prompt,
                 run_options.sample ? "" : "\n", reply->text);
}

/* On the CPU, since the engine's compiles are few. */
bool run_sample(Run *run, anneal_error *error) {
    anneal_message question = {"user",
                               run_options.sample ? run_options.sample : run_options.sample_chat};
    if (!question.content || ranks.rank > 0)
        return true;
    anneal_device_options where = {sizeof where, "cpu", .threads = common.device.threads};
    anneal_generator_options how = ANNEAL_GENERATOR_OPTIONS;
    anneal_prompt prompt = {sizeof prompt, question.content, &question, !run_options.sample,
                            .max_tokens = SAMPLE_TOKENS};
    anneal_device *device = anneal_device_open(&where, error);
    anneal_generator *generator =
        device ? anneal_generator_create(run->job.model, device, &how, error) : NULL;
    const anneal_reply *reply =
        generator ? anneal_generate(generator, run->job.tokenizer, &prompt, error) : NULL;
    if (reply)
        show_sample(run, question.content, reply);
    bool ok = reply != NULL;
    anneal_generator_free(generator);
    anneal_device_free(device);
    return ok;
}
