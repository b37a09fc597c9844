/* Runs the self-test on every kind of training program, for a small model that has every feature.
 */
#include "diagnose/lab.h"

#include "pass/pass.h"
#include "pass/verdicts.h"

#include <stdio.h>

typedef struct Variant {
    const char *name;
    Profile profile;
    Dialect dialect;
    bool is_static;
    Lab *lab;
} Variant;

static void report_program(void *context, const char *kernel, double deviation,
                           const anneal_error *failure) {
    const Variant *v = context;
    char name[96];
    snprintf(name, sizeof name, "%s: %s", v->name, kernel);
    if (failure)
        lab_report(v->lab, "program", name, "failed", "%s", failure->message);
    else
        lab_report(v->lab, "program", name, "ok", "differs from the host by %.3f%%",
                   100 * deviation);
}

static bool check_variant(Variant *v, const Model *model, anneal_error *error) {
    bool all_on_engine = v->profile == PROFILE_FAST && !v->is_static;
    PassOptions options = {{1, 256, false},
                           true,
                           1,
                           all_on_engine ? WEIGHT_GRADIENTS_ENGINE : WEIGHT_GRADIENTS_HOST,
                           v->is_static,
                           .engine_extras = true};
    v->lab->runtime->profile = v->profile;
    Pass *pass = pass_create(v->lab->runtime, model, &options, error);
    bool ok = pass && pass_check_programs(pass, v->dialect, report_program, v, error);
    pass_free(pass);
    return ok;
}

bool lab_check_programs(Lab *lab, anneal_error *error) {
    Variant variants[] = {
        {"portable", PROFILE_PORTABLE, DIALECT_1_3, false, lab},
        {"portable, MIL 1.0", PROFILE_PORTABLE, DIALECT_1_0, false, lab},
        {"fast", PROFILE_FAST, DIALECT_1_3, false, lab},
        {"static", PROFILE_PORTABLE, DIALECT_1_3, true, lab},
    };
    Config config;
    config_preset(&config, "tiny");
    config.family = FAMILY_QWEN3;
    config.layers = 1;
    config.qk_norm = config.qkv_bias = config.output_bias = true;
    Model *model = model_create(&config, 1, error);
    if (!model)
        return false;
    model_set_trainable(model, true);
    bool ok = model_load_weights(model, error) && verdicts_forget(lab->runtime->device, error);
    for (size_t i = 0; ok && i < COUNT(variants); i++)
        ok = check_variant(&variants[i], model, error);
    model_free(model);
    return ok;
}
