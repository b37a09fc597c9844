#include "run/folder.h"
#include "run/options.h"
#include "run/process.h"
#include "run/report.h"

#include <inttypes.h>
#include <string.h>

enum { SECONDS_BETWEEN_SAVES = 600 };

extern const Command train_command;

typedef struct Run {
    Job job;
    RunFolder folder;
    FolderPath default_out, checkpoint;
    anneal_trainer *trainer;
    Handover handover;
    Progress progress;
    uint64_t step, first_step, saved_step;
    double saved_at;
} Run;

static RunOptions *const options = &run_options;

static bool choose_out(Run *run, anneal_error *error) {
    if (options->resume && options->overwrite)
        return refuse(error, "--resume continues a run and --overwrite replaces it; choose one");
    if (!options->resume && (!common.model || !common.data))
        return refuse(error, "train needs --model M and --data D, or --resume");
    if (options->out)
        return true;
    if (!common.model)
        return refuse(error, "--resume needs --out DIR");
    const char *end = common.model + strlen(common.model), *name;
    while (end > common.model && end[-1] == '/')
        end--;
    for (name = end; name > common.model && name[-1] != '/';)
        name--;
    bool is_dots = strspn(name, ".") >= (size_t)(end - name);
    snprintf(run->default_out.text, sizeof run->default_out.text, "runs/%.*s",
             is_dots ? 5 : (int)(end - name), is_dots ? "model" : name);
    options->out = run->default_out.text;
    return true;
}

static bool take_folder(Run *run, anneal_error *error) {
    RunFolder *folder = &run->folder;
    if (!choose_out(run, error) || !run_folder_open(folder, options->out, !options->resume, error))
        return false;
    if (!options->resume &&
        (run_folder_contains(folder, common.model) || run_folder_contains(folder, common.adapter)))
        return refuse(error, "the run would replace its own model in %s; choose another --out",
                      options->out);
    if (!options->resume)
        return options->overwrite || !run_folder_holds_run(folder) ||
               fail_because(error,
                            "%s already holds a run or a model; pass --resume to continue it, "
                            "--overwrite to replace it, or another --out",
                            options->out);
    if (!run_folder_restore_options(folder, &train_command, error))
        return false;
    if (!run_folder_holds_checkpoint(folder)) {
        print_warning("%s has no checkpoint yet, so the run starts again from step 1",
                      options->out);
        return true;
    }
    options->train.checkpoint = run->checkpoint.text;
    return anneal_checkpoint_find(options->out, run->checkpoint.text, sizeof run->checkpoint.text,
                                  &listener, error);
}

static bool open_job(Run *run, anneal_error *error) {
    Job *job = &run->job;
    const char *checkpoint = options->train.checkpoint;
    anneal_model_options model = run_model_options();
    model.scratch &= !checkpoint;
    model.adapter = checkpoint ? NULL : model.adapter;
    if (!options->valid && anneal_data_has_validation(common.data))
        options->valid = common.data;
    if (options->eval_every && !options->valid)
        return refuse(error, "--eval-every needs --valid D");
    return job_open(job, checkpoint ? checkpoint : common.model, &model, error) &&
           run_options_settle(job->model, error) &&
           job_open_data(job, &job->data, common.data, error) &&
           (!options->valid || job_open_data(job, &job->validation, options->valid, error));
}

/* Nothing in the folder changes until the run is known to be able to start. */
static bool begin(Run *run, anneal_error *error) {
    Job *job = &run->job;
    if (!take_folder(run, error) || !open_job(run, error) ||
        !(run->trainer =
              anneal_trainer_create(job->model, job->device, job->data, &options->train, error)) ||
        (job->validation && !anneal_trainer_evaluate(run->trainer, job->validation, NULL, error)))
        return false;
    const anneal_report *report = anneal_trainer_report(run->trainer);
    run->step = run->first_step = run->saved_step = report->steps;
    run->progress.steps = options->train.steps = report->total_steps;
    run->saved_at = seconds_now();
    if (run->step > options->train.steps)
        return refuse(error, "the run in %s has already taken %" PRIu64 " steps, more than --steps",
                      options->out, run->step);
    if (!run->handover.restarted)
        print_notice("%s %s (%.1fM parameters) on %s, from step %" PRIu64 " to %" PRIu64 ", in %s",
                     options->resume ? "resuming" : "training", common.model,
                     report->cost->parameters / 1e6, anneal_device_name(job->device), run->step,
                     options->train.steps, options->out);
    if (!run->handover.restarted && report->padding > 0)
        print_notice("an epoch is %.1f steps of packed rows, with %.1f%% padding",
                     report->steps_in_epoch, 100 * report->padding);
    return (!options->overwrite || run_folder_clear(&run->folder, error)) &&
           run_folder_store_options(&run->folder, &train_command, error) &&
           run_folder_open_metrics(&run->folder, run->step, error);
}

static void publish(Run *run, json_t *record) {
    run_folder_log(&run->folder, record);
    if (json_output)
        record_print(record);
    else
        json_decref(record);
}

static bool validate(Run *run, anneal_error *error) {
    anneal_score score;
    run->handover.owes_evaluation = true;
    if (!anneal_trainer_evaluate(run->trainer, run->job.validation, &score, error))
        return false;
    run->handover.owes_evaluation = false;
    json_t *record = score_record(&score);
    record_count(record, "step", run->step);
    publish(run, record);
    print_notice("step %" PRIu64 "  validation loss %.4f", run->step, score.loss);
    return true;
}

static bool save_checkpoint(Run *run, anneal_error *error) {
    if (run->step != run->saved_step && !anneal_trainer_save(run->trainer, options->out, error))
        return false;
    run->saved_step = run->step;
    run->saved_at = seconds_now();
    return true;
}

static bool is_due(const Run *run, uint64_t every) {
    return every && run->step % every == 0;
}

static bool must_stop(const Run *run) {
    return run->step == options->train.steps || stop_was_asked() ||
           (options->minutes > 0 && run->step > run->first_step &&
            seconds_now() - run->handover.started >= 60 * options->minutes);
}

static bool take_steps(Run *run, anneal_error *error) {
    if (run->handover.owes_evaluation && !validate(run, error))
        return false;
    for (bool stopping = must_stop(run); !stopping;) {
        const anneal_step *step = anneal_trainer_step(run->trainer, error);
        if (!step)
            return false;
        run->step = step->step;
        publish(run, step_record(step));
        progress_show(&run->progress, step);
        stopping = must_stop(run);
        bool saving = options->save_every
                          ? is_due(run, options->save_every)
                          : seconds_now() - run->saved_at >= (double)SECONDS_BETWEEN_SAVES;
        if ((saving || stopping) && !save_checkpoint(run, error))
            return false;
        if (run->job.validation && !stop_was_asked() &&
            (stopping || is_due(run, options->eval_every)) && !validate(run, error))
            return false;
    }
    return true;
}

static bool finish(Run *run, anneal_error *error) {
    anneal_save_options saving = ANNEAL_SAVE_OPTIONS;
    saving.dtype = options->dtype;
    saving.listener = listener;
    if (!save_checkpoint(run, error) ||
        !anneal_model_save(run->job.model, options->out, &saving, error))
        return false;
    const anneal_report *report = anneal_trainer_report(run->trainer);
    const char *device = anneal_device_name(run->job.device);
    double seconds = seconds_now() - run->handover.started;
    publish(run, report_record(report, device, seconds));
    if (!json_output)
        print_report(report, device, seconds);
    if (run->step < options->train.steps)
        print_notice("stopped at step %" PRIu64 "; continue with: anneal train --resume --out %s",
                     run->step, options->out);
    else
        print_notice("saved in %s", options->out);
    return true;
}

/* After these two failures the trainer's state is sound. Returns whether a new process should go
 * on. */
static bool rescue(Run *run, anneal_error *error) {
    if (error->code != ANNEAL_ENGINE_FAILED && error->code != ANNEAL_COMPILE_LIMIT)
        return false;
    anneal_error why;
    run->step = anneal_trainer_report(run->trainer)->steps;
    if (!save_checkpoint(run, &why)) {
        print_warning("%s", why.message);
        return false;
    }
    if (error->code == ANNEAL_COMPILE_LIMIT && run->step > run->first_step)
        return true;
    if (run->step > 0)
        print_notice("the state after step %" PRIu64
                     " is saved; continue with: anneal train --resume --out %s",
                     run->step, options->out);
    return false;
}

static int train(char **operands) {
    (void)operands;
    anneal_error error;
    Run run = {.handover = handover_receive()};
    catch_signals();
    bool begun = begin(&run, &error),
         done = begun && take_steps(&run, &error) && finish(&run, &error);
    bool restarting = begun && !done && rescue(&run, &error);
    anneal_trainer_free(run.trainer);
    job_close(&run.job);
    if (restarting) {
        print_notice("step %" PRIu64
                     ": this process has used its compiles; continuing in a new one",
                     run.step);
        fflush(run.folder.metrics);
        restart(run.handover, options->out, options->minutes, &error);
    }
    run_folder_close(&run.folder);
    return !done ? failure_status(&error) : stop_was_asked() ? STATUS_INTERRUPTED : STATUS_DONE;
}

const Command train_command = {
    "train",
    "Train a model or an adapter, and save it for transformers or peft",
    .description = "A step is one forward and backward pass over one batch. An update follows "
                   "every --accum steps\nand the last one. Ctrl-C saves and stops.",
    .example = "anneal train --model tiny --data story.txt --out runs/first --steps 400 --accum 1 "
               "--lr 2e-3",
    .groups = {RUN_FLAG_GROUPS},
    .run = train,
};
