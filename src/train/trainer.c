#include "train/trainer.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/options.h"
#include "train/checkpoint.h"
#include "train/loss_scale.h"

#include <inttypes.h>
#include <math.h>

enum { MAX_SKIPS_IN_A_ROW = 10 };

bool pass_options_from(PassOptions *shape, const anneal_train_options *o, bool training,
                       bool packed, anneal_error *error) {
    static const char *const pipelines[] = {"dynamic", "static"};
    static const char *const places[] = {"auto", "host", "engine"};
    size_t is_static, place;
    if (!options_choose(&is_static, "the pipeline", o->pipeline, pipelines, COUNT(pipelines),
                        error) ||
        !options_choose(&place, "the weight gradients' place", o->weight_grads, places,
                        COUNT(places), error))
        return false;
    *shape = (PassOptions){
        .sequences = {o->batch, o->seq, packed},
        .training = training,
        .accumulation = training ? o->accum : 1,
        .weight_gradients = (WeightGradients)place,
        .static_pipeline = is_static,
        .engine_extras = !o->no_ane_extras,
        .recompute = o->recompute,
    };
    return shape->accumulation > 0 || fail_option(error, "accum must be at least 1");
}

static bool allocate(Trainer *t, anneal_error *error) {
    for (size_t i = 0; i < COUNT(t->batches); i++)
        if (!(t->batches[i] = batch_create(t->shape.sequences.batch * t->dataset.cut.length)).ids)
            return fail_memory(error, "for a batch");
    return model_load_weights(t->model, error) &&
           optimizer_allocate(&t->optimizer, t->model, error);
}

static bool prepare(Trainer *t, anneal_error *error) {
    PassTimes before = pass_times(t->pass);
    bool ok = pass_prepare(t->pass, error);
    PassTimes after = pass_times(t->pass);
    t->totals.compile_ms += after.compile_ms - before.compile_ms;
    t->totals.compiles += after.compiles - before.compiles;
    return ok;
}

static bool cut_data(Trainer *t, const Corpus *corpus, const anneal_train_options *o,
                     anneal_error *error) {
    const Dataset *d = &t->dataset;
    if (!dataset_cut(&t->dataset, corpus, (Cut){o->seq, t->model->config.vocabulary, true, true},
                     &t->runtime->listener, error))
        return false;
    t->totals.padding = (double)d->padding / (double)(d->count * o->seq);
    t->totals.steps_in_epoch = (double)d->count / (double)o->batch;
    double steps = ceil(o->epochs * t->totals.steps_in_epoch);
    if (!(steps >= 0 && steps < 1e12))
        return fail_option(error, "%g epochs are out of range", o->epochs);
    t->totals.total_steps = t->optimizer.steps = steps > 0 ? (uint64_t)steps : o->steps;
    return true;
}

static bool resume(Trainer *t, const char *checkpoint, anneal_error *error) {
    if (checkpoint)
        return checkpoint_restore(t, checkpoint, error);
    if (t->model->lora_rank || !t->model->earlier_updates)
        return true;
    t->earlier_updates = t->model->earlier_updates;
    tell_notice(&t->runtime->listener, "Adam continues from the %" PRIu64 " updates in %s",
                t->earlier_updates, t->model->source);
    return optimizer_import(&t->optimizer, error);
}

bool trainer_start(Trainer *t, Model *model, Runtime *runtime, const Corpus *corpus,
                   const anneal_train_options *o, anneal_error *error) {
    *t = (Trainer){model, runtime, .seed = o->seed, .scaling = loss_scale_start(o->loss_scale)};
    model_set_trainable(model, true);
    return optimizer_configure(&t->optimizer, o, error) &&
           pass_options_from(&t->shape, o, true, corpus->rows != NULL, error) &&
           model_set_residual_scale(model, o->residual_scale, error) &&
           (t->pass = pass_create(runtime, model, &t->shape, error)) &&
           cut_data(t, corpus, o, error) &&
           memory_check(pass_cost(t->pass)->memory_bytes, "training this model",
                        "try --lora 8, a smaller --batch or --seq, or --recompute", error) &&
           allocate(t, error) && resume(t, o->checkpoint, error) && prepare(t, error);
}

void trainer_free(Trainer *t) {
    pass_free(t->pass);
    dataset_free(&t->dataset);
    optimizer_free(&t->optimizer);
    for (size_t i = 0; i < COUNT(t->batches); i++)
        free(t->batches[i].ids);
}

static const Batch *batch_for(const Trainer *t, uint64_t step) {
    const Batch *batch = &t->batches[step % COUNT(t->batches)];
    size_t size = t->shape.sequences.batch;
    for (size_t slot = 0; slot < size; slot++)
        dataset_read(&t->dataset, dataset_shuffled(&t->dataset, t->seed, (step - 1) * size + slot),
                     batch, slot);
    return batch;
}

static bool diverged(Trainer *t, const char *what, anneal_error *error) {
    t->broken = true;
    return fail(
        error, "training diverged at step %" PRIu64 ": %s. Nothing more is saved; try a lower --lr",
        t->latest.step, what);
}

static bool skip_update(Trainer *t, anneal_error *error) {
    t->latest.skipped = true;
    t->totals.skipped_updates++;
    tell_warning(&t->runtime->listener,
                 "step %" PRIu64 ": the gradients overflowed fp16, so this update is skipped; %s",
                 t->latest.step,
                 t->scaling.normalize ? "the loss scale is lowered"
                                      : "try a lower --loss-scale, or auto");
    t->broken = ++t->skips_in_a_row >= MAX_SKIPS_IN_A_ROW;
    return !t->broken ||
           fail(error, "the gradients overflowed fp16 in %d updates in a row; try %s",
                MAX_SKIPS_IN_A_ROW, t->scaling.normalize ? "--device cpu" : "--loss-scale auto");
}

static bool update(Trainer *t, anneal_error *error) {
    Pending pending = t->pending;
    Pool *pool = t->runtime->pool;
    bool overflowed = false;
    for (size_t part = 0; part < PART_COUNT; part++)
        overflowed |= isinf(pending.peak[part]) != 0;
    pass_wait(t->pass);
    t->pending = (Pending){0};
    loss_scale_adapt(&t->scaling, pending.peak, t->totals.updates == 0);
    if (overflowed)
        return skip_update(t, error);
    double start = clock_ms();
    double norm = t->latest.gradient_norm =
        optimizer_gradient_norm(&t->optimizer, pool, pending.targets);
    if (!isfinite(norm))
        return diverged(t, "the gradients are not finite", error);
    optimizer_update(&t->optimizer, pool, t->latest.lr, t->earlier_updates + ++t->totals.updates,
                     pending.targets, norm);
    pass_weights_changed(t->pass);
    t->totals.update_ms += clock_ms() - start;
    t->skips_in_a_row = 0;
    return t->latest.updated = true;
}

static void add_times(anneal_report *totals, PassTimes before, PassTimes after) {
    totals->compiles += after.compiles - before.compiles;
    totals->dispatches += after.dispatches - before.dispatches;
    totals->host_bytes += after.host_bytes - before.host_bytes;
    totals->hidden_overflows += after.hidden_overflows - before.hidden_overflows;
    totals->engine_flops += after.engine_flops - before.engine_flops;
    totals->compile_ms += after.compile_ms - before.compile_ms;
    totals->engine_ms += after.engine_ms - before.engine_ms;
    totals->transfer_ms += after.transfer_ms - before.transfer_ms;
    totals->product_ms += after.product_ms - before.product_ms;
    totals->attention_ms += after.attention_ms - before.attention_ms;
    totals->other_ms += after.other_ms - before.other_ms;
    totals->waiting_ms += after.waiting_ms - before.waiting_ms;
}

/* A step that stopped half way has spoilt the gradients, and the steps that share them. */
static bool roll_back(Trainer *t, const anneal_error *why, anneal_error *error) {
    pass_wait(t->pass);
    if (why->code != ANNEAL_COMPILE_LIMIT) {
        t->totals.steps -= t->pending.steps;
        t->totals.tokens -= t->pending.targets;
        t->pending = (Pending){0};
    }
    return fail_with(error, why->code, "%s", why->message);
}

static void gather(Trainer *t, const StepResult *result) {
    t->totals.steps++;
    t->totals.tokens += result->targets;
    t->totals.model_flops += pass_cost(t->pass)->model_flops;
    t->pending.steps++;
    t->pending.targets += result->targets;
    for (size_t part = 0; part < PART_COUNT; part++) {
        t->pending.peak[part] = fmaxf(t->pending.peak[part], result->peak[part]);
        double scale = t->scaling.scale[part];
        if (result->peak[part] > 0 && (t->latest.loss_scale == 0 || scale < t->latest.loss_scale))
            t->latest.loss_scale = scale;
    }
}

bool trainer_step(Trainer *t, anneal_error *error) {
    uint64_t number = t->totals.steps + 1;
    if (t->broken || number > t->optimizer.steps)
        return fail(error, t->broken ? "the run has failed" : "the run has taken all its steps");
    bool updating = number % t->shape.accumulation == 0 || number == t->optimizer.steps;

    double start = clock_ms();
    PassTimes before = pass_times(t->pass);

    Step step = {batch_for(t, number), updating ? NULL : batch_for(t, number + 1),
                 t->pending.steps > 0, t->scaling};
    StepResult result;
    anneal_error why;
    if (!pass_step(t->pass, &step, &result, &why))
        return roll_back(t, &why, error);
    t->latest = (anneal_step){number, result.loss_sum / (double)result.targets, result.targets,
                              .lr = optimizer_rate(&t->optimizer, number)};
    if (!isfinite(result.loss_sum))
        return diverged(t, "the loss is not finite", error);
    gather(t, &result);
    if (updating && !update(t, error))
        return false;

    PassTimes after = pass_times(t->pass);
    add_times(&t->totals, before, after);
    t->latest.ms = clock_ms() - start;
    t->totals.train_ms += t->latest.ms - (after.compile_ms - before.compile_ms);

    return true;
}

bool trainer_evaluate(Trainer *t, const Corpus *corpus, anneal_score *score, anneal_error *error) {
    return (!score || prepare(t, error)) &&
           score_corpus(t->pass, &t->shape, t->model, corpus, &t->runtime->listener, score, error);
}
