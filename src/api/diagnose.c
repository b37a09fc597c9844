#include "api/handles.h"

#include "apple/engine.h"
#include "base/options.h"
#include "diagnose/chain.h"
#include "diagnose/lab.h"
#include "kernels/matmul.h"

static bool examine_engine(Lab *lab, anneal_error *error) {
    lab_check_ops(lab);
    if (!lab_check_programs(lab, error))
        return false;
    lab_try_rules(lab);
    lab_run_probes(lab);
    return true;
}

bool anneal_diagnose(const anneal_device_options *given,
                     void (*report)(const anneal_finding *finding, void *context), void *context,
                     anneal_error *error) {
    anneal_device_options o = ANNEAL_DEVICE_OPTIONS;
    if (!require(report, error) || !options_take(&o, given, error) || !kernels_check(error) ||
        !matmul_name(error))
        return false;
    if (!o.name || strcmp(o.name, "auto") == 0)
        o.name = apple_engine_expected() ? "ane" : "cpu";
    if (strcmp(o.name, "sim") == 0 && !o.arithmetic)
        o.arithmetic = "exact";
    anneal_error why;
    anneal_device *device = anneal_device_open(&o, &why);
    if (!device && why.code != ANNEAL_ENGINE_FAILED)
        return fail_with(error, why.code, "%s", why.message);
    Lab lab = {device ? &device->runtime : NULL, report, .context = context};
    const Device *engine = device ? device->runtime.device : NULL;
    bool is_apple = strcmp(o.name, "ane") == 0 && apple_engine_expected();
    lab_report(&lab, "system", "anneal", "", "%s", anneal_version());
    lab_report(&lab, "system", "cpu", "", "%s kernels, products by %s", kernels()->name,
               matmul_name(NULL));
    lab_report(&lab, "system", "device", device ? "ok" : "failed", "%s",
               device ? anneal_device_name(device) : why.message);
    if (is_apple)
        lab_describe_system(&lab);
    else if (engine)
        lab_report(&lab, "system", "chip", "", "%s", engine->chip_name);
    else if (!apple_engine_expected())
        lab_report(&lab, "system", "engine", "not tried",
                   "this machine has no Neural Engine; --device sim checks the simulator");
    bool ok = !engine || examine_engine(&lab, error);
    if (is_apple)
        lab_list_methods(&lab);
    anneal_device_free(device);
    return ok;
}

const char *anneal_device_chip(const anneal_device *device) {
    return device->runtime.device ? device->runtime.device->chip_name : NULL;
}

const char *anneal_device_os(const anneal_device *device) {
    return device->runtime.device ? device->runtime.device->os : NULL;
}

bool anneal_time_chain(anneal_device *device, const anneal_chain_options *given, double *ms,
                       anneal_error *error) {
    anneal_chain_options o = {.size = sizeof o};
    if (!require(device, error) || !require(ms, error) || !options_take(&o, given, error) ||
        !require_engine(device, "this benchmark", error))
        return false;
    if (!o.channels || !o.height || !o.width || !o.timed || o.depth < 1 || o.depth > 256)
        return fail_option(error, "a chain needs sizes of at least 1, and a depth from 1 to 256");
    return chain_time(device->runtime.device, &o, ms, error);
}
