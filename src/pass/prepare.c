/* Compiles a plan's programs, tests each against the host, and steps down where one fails: to the
 * other dialect, then from the fast profile to the portable, then to the host. */
#include "pass/state.h"

#include "base/clock.h"
#include "base/memory.h"
#include "engine/selftest.h"
#include "pass/verdicts.h"

bool pass_explain(const Pass *pass, Scope scope, anneal_error *error) {
    return device_explain(pass->runtime->device, kernel_name(scope), error);
}

static bool was_trusted(const Pass *pass, uint64_t key) {
    for (size_t i = 0; i < pass->trusted_count; i++)
        if (pass->trusted[i] == key)
            return true;
    return false;
}

static bool compile_and_test(Pass *pass, Dispatch *d, Dialect dialect, double *deviation,
                             anneal_error *error) {
    Runtime *runtime = pass->runtime;
    CachedProgram *compiled =
        programs_compile(&runtime->programs, &d->lowered, dialect, pass, error);
    uint64_t key = d->identity + dialect;
    if (!compiled)
        return false;
    if (!was_trusted(pass, key)) {
        if (!selftest(runtime->device, runtime->pool, &pass->graph, d->step, &d->lowered,
                      compiled->program, deviation, error))
            return false;
        uint64_t *grown = arena_grow(&pass->arena, pass->trusted, pass->trusted_count, sizeof key);
        if (!grown)
            return fail_memory(error, "in the self-test");
        pass->trusted = grown;
        grown[pass->trusted_count++] = key;
    }
    d->compiled = compiled;
    return true;
}

static bool make_ready(Pass *pass, Dispatch *d, anneal_error *error) {
    const Runtime *runtime = pass->runtime;
    Dialect dialect = pass->choices.dialect[kernel_of(d->step->scope)];
    double deviation;
    anneal_error unrecorded;
    if (verdict_is_failure(runtime->device, d->identity, dialect))
        return fail_engine(error, "it failed the self-test in an earlier run");
    if (compile_and_test(pass, d, dialect, &deviation, error))
        return true;
    if (error->code == ANNEAL_ENGINE_FAILED &&
        !verdict_record_failure(runtime->device, d->identity, dialect, &unrecorded))
        tell_warning(&runtime->listener, "the self-test's verdict is not kept: %s",
                     unrecorded.message);
    return false;
}

static void leave_fast_profile(Choices *c) {
    c->fast = false;
    c->engine_dw_layers = 0;
    memset(c->dialect, 0, sizeof c->dialect);
}

static bool step_down(Pass *pass, Scope scope, anneal_error *why, anneal_error *error) {
    Choices *c = &pass->choices;
    size_t kernel = kernel_of(scope);
    const char *next = "Trying the older MIL dialect";
    if (c->int8) {
        c->int8 = false;
        pass_choose_baked_layers(pass);
        next = "Trying fp16 in place of int8";
    } else if (c->baked_layers) { /* too few compiles are left to bake them again */
        c->baked_layers = 0;
        next = "Passing the frozen weights as inputs";
    } else if (c->dialect[kernel] + 1 < DIALECT_COUNT) {
        c->dialect[kernel]++;
    } else if (c->fast) {
        leave_fast_profile(c);
        next = "Trying the portable profile";
    } else {
        c->on_host[kernel] = true;
        next = "That kernel runs on the host instead";
    }
    pass_explain(pass, scope, why);
    tell_warning(&pass->runtime->listener, "%s. %s.", why->message, next);
    return pass_replan(pass, error);
}

static bool check_budget(const Pass *pass, anneal_error *error) {
    const Runtime *runtime = pass->runtime;
    size_t wanted = 0;
    const Dispatch *d;
    for (size_t index = 0; (d = pass_next_program(pass, &index));)
        wanted += !programs_find(&runtime->programs, &d->lowered,
                                 pass->choices.dialect[kernel_of(d->step->scope)], pass);
    return runtime->device->counts.compiles + wanted <= runtime->device->compile_budget ||
           fail_with(error, ANNEAL_COMPILE_LIMIT,
                     "%zu more programs would pass this process's limit of %zu compiles", wanted,
                     runtime->device->compile_budget);
}

static bool prepare_engine(Pass *pass, anneal_error *error) {
    for (;;) {
        if (!check_budget(pass, error))
            return false;
        anneal_error why = {0};
        Dispatch *d = pass->engine.dispatches, *end = d + pass->plan.step_count;
        while (d < end && (!d->step || d->compiled || make_ready(pass, d, &why)))
            d++;
        if (d == end && engine_connect(&pass->engine, pass->runtime->device, &why))
            return true;
        if (why.code != ANNEAL_ENGINE_FAILED)
            return fail_with(error, why.code, "%s", why.message);
        if (!step_down(pass, d == end ? pass->engine.refused->scope : d->step->scope, &why, error))
            return false;
    }
}

/* The background has a pool of its own, since it runs while the caller's is in use. */
static bool start_lanes(Pass *pass, anneal_error *error) {
    if (!pass->engine_lane && !(pass->engine_lane = lane_create(MAX_FRAMES, error)))
        return false;
    if (!pass->options.training || pass->background)
        return true;
    size_t threads = max_size(pool_threads(pass->runtime->pool) / 2, 1);
    return (pass->background_pool || (pass->background_pool = pool_create(threads, error))) &&
           (pass->background = lane_create(MAX_FRAMES * pass->graph.node_count, error));
}

bool pass_prepare(Pass *pass, anneal_error *error) {
    if (pass->ready)
        return true;
    const Device *device = pass->runtime->device;
    double start = clock_ms();
    uint64_t compiles = device ? device->counts.compiles : 0;
    bool ok = !device || (prepare_engine(pass, error) && start_lanes(pass, error));
    if (device) {
        pass->times.compile_ms += clock_ms() - start;
        pass->times.compiles += device->counts.compiles - compiles;
    }
    Sequences s = pass->options.sequences;
    for (size_t i = 0; ok && i < pass->engine.frame_count; i++) {
        Slate *slate = &pass->slates[i];
        slate->background_pool = pass->background_pool;
        ok = slate->frame.memory ||
             frame_create(&slate->frame, &pass->plan, s.batch * s.length, error);
    }
    return pass->ready = ok;
}

bool pass_check_programs(Pass *pass, Dialect dialect, ProgramReport *report, void *context,
                         anneal_error *error) {
    Dispatch *d;
    for (size_t index = 0; (d = pass_next_program(pass, &index));) {
        anneal_error why;
        double deviation = 0;
        bool passed = compile_and_test(pass, d, dialect, &deviation, &why);
        if (!passed && why.code != ANNEAL_ENGINE_FAILED)
            return fail_with(error, why.code, "%s", why.message);
        report(context, kernel_name(d->step->scope), deviation, passed ? NULL : &why);
    }
    return true;
}

void pass_weights_changed(Pass *pass) {
    for (size_t i = 0; i < MAX_FRAMES; i++)
        pass->slates[i].forward_done = false;
    engine_weights_changed(&pass->engine);
    if (pass->options.static_pipeline)
        programs_evict(&pass->runtime->programs, pass);
    pass->ready &= !pass->options.static_pipeline;
}
