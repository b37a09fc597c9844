/* The driver, unchanged, against the stand-in, which ends the process on any misuse or leak. */
#include "support/runs.h"

#include <string.h>

/* Each run starts without the verdicts of the one before, and leaves no temporary folder. */
static Outcome train(const char *settings, const char *flags) {
    Outcome run = test_shell("rm -rf anneal; %s " ON_STANDIN TRAIN "--device ane --overwrite %s",
                             settings, flags);
    assert_string_equal(test_shell("ls -A tmp").out, "");
    return run;
}

static Outcome with_fault(const char *fault, const char *flags) {
    return train(test_format("ANNEAL_STANDIN_FAULT=%s", fault), flags);
}

TEST(the_driver_gives_the_simulators_losses) {
    small_model(2);
    for (const char *const *flags =
             (const char *[]){"--profile portable", "--profile fast", "--pipeline static", NULL};
         *flags; flags++) {
        Outcome run = train("", *flags);
        expect_same_losses(run, test_shell(TRAIN "--device sim --overwrite %s", *flags), 0);
        expect_contains(run.out, "\"device\":\"stand-in\"");
        assert_int_equal(count_lines(run.err, "warning"), 0);
    }
}

TEST(a_static_run_crosses_the_compile_limit_and_loses_nothing) {
    small_model(2);
    const char *flags = "--pipeline static --steps 62 --accum 2";
    Outcome limited = train("", test_format("%s --out limited", flags));
    expect(reported(limited, "compiles") > 300);
    expect_same_losses(
        limited,
        test_shell("ANNEAL_COMPILE_BUDGET=100000 " TRAIN "--device sim %s --out unlimited", flags),
        0);
    expect_same_weights("limited", "unlimited");
}

TEST(a_model_too_deep_to_bake_is_pointed_to_the_dynamic_pipeline) {
    small_model(40);
    Outcome run = with_fault("compile", "--pipeline static");
    expect(run.status != 0);
    expect_contains(run.err, "dynamic");
    assert_int_equal(count_lines(run.err, "warning"), 0); /* a compile would have caused one */
}

TEST(differences_between_systems_change_nothing) {
    static const char *const faults[] = {"bare",       "cached",    "stale-cache", "wide-rows",
                                         "port-order", "load-once", "sleepy"};
    small_model(2);
    Outcome healthy = train("", "");
    for (size_t i = 0; i < COUNT(faults); i++)
        expect_same_losses(with_fault(faults[i], ""), healthy, 0);
}

TEST(a_refusal_or_a_wrong_answer_steps_down_with_a_warning) {
    static const char *const faults[] = {"compile", "eval",  "garbage",   "multi-input",
                                         "dialect", "load",  "nil-model", "nil-request",
                                         "lock",    "unload"};
    small_model(2);
    Outcome cpu = test_shell(TRAIN "--device cpu");
    for (size_t i = 0; i < COUNT(faults); i++) {
        Outcome run = with_fault(faults[i], "");
        expect_same_losses(run, cpu, 3e-3);
        expect_contains(run.err, "warning");
        expect_contains(run.err, "anneal doctor");
        expect_contains(run.err, "macOS");
    }
}

TEST(an_unusable_system_is_a_clear_error) {
    static const char *const cases[][2] = {
        {"missing-selector", "anneal doctor"}, {"missing-class", "_ANE"},
        {"signature", "anneal doctor"},        {"old-os", "macOS 15"},
        {"no-engine", "--device cpu"},         {"surface", "surface"},

    };
    small_model(1);
    for (size_t i = 0; i < COUNT(cases); i++)
        expect_refusal(1, with_fault(cases[i][0], ""), cases[i][1]);
    expect_refusal(1, test_shell("ANNEAL_SYSTEM_ROOT=tmp " TRAIN "--device ane"), "--device cpu");
}

TEST(a_failure_in_mid_run_saves_the_last_good_state) {
    small_model(2);
    const char *flags = "--steps 12 --accum 2";
    exited(0, train("", test_format("%s --out whole", flags)));
    Outcome failed = exited(1, with_fault("eval:70", test_format("%s --out parts", flags)));
    expect_contains(failed.err, "anneal doctor");
    Outcome rest = exited(0, test_shell(ON_STANDIN "anneal train --json --resume --out parts"));
    expect(json_field(rest.out, "step", 0, "step") > 1);
    expect_same_weights("parts", "whole");
}
