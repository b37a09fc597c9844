#include "support/runs.h"

#include <stdlib.h>
#include <string.h>

TEST(the_simulator_gives_every_published_probe_value) {
    static const struct {
        const char *chip;
        size_t probes;
    } chips[] = {{"m1", 46}, {"m2", 1}, {"m5", 4}};
    for (size_t i = 0; i < COUNT(chips); i++) {
        Outcome run = exited(0, test_shell("anneal doctor --json --device sim --arithmetic exact "
                                           "--chip %s >report && grep 'reported on %s' report",
                                           chips[i].chip, chips[i].chip));
        assert_int_equal(count_lines(run.out, "\"type\":\"probe\""), chips[i].probes);
        assert_int_equal(count_lines(run.out, "\"verdict\":\"matches\""), chips[i].probes);
    }
}

TEST(doctor_tells_whether_a_disputed_rule_holds) {
    Outcome run =
        test_shell("anneal doctor --json --device sim --sim-rules softmax-axis,shared-blob");
    expect_contains(run.out, "\"softmax-axis\",\"verdict\":\"holds\"");
    expect_contains(run.out, "\"shared-blob\",\"verdict\":\"holds\"");
    assert_int_equal(count_lines(run.out, "\"verdict\":\"holds\""), 2);
}

TEST(doctor_reports_on_the_system_and_names_no_folder) {
    small_model(1);
    Outcome run = exited(0, test_shell(ON_STANDIN "anneal doctor --json"));
    expect_contains(run.out, "stand-in");
    expect_contains(run.out, "\"type\":\"signature\"");
    expect_contains(run.out, "\"type\":\"method\"");
    assert_int_equal(count_lines(run.out, "\"verdict\":\"failed\""), 0);

    run =
        exited(1, test_shell("ANNEAL_STANDIN_FAULT=compile:1 " ON_STANDIN "anneal doctor --json"));
    expect_contains(run.out, "\"verdict\":\"failed\"");
    expect(!strstr(run.out, test_path("tmp")));
    exited(1, test_shell("ANNEAL_STANDIN_FAULT=garbage " ON_STANDIN "anneal doctor"));
}

TEST(a_benchmark_checks_its_answer_and_says_whose_figures_they_are) {
    small_model(1);
    for (const char *const *kind = (const char *[]){"dispatch", "peak", "sram", "int8", NULL};
         *kind; kind++) {
        Outcome run = exited(0, test_shell(ON_STANDIN "anneal bench %s --json", *kind));
        expect_contains(run.out, "\"device\":\"stand-in\"");
        expect_contains(run.out, "not a Neural Engine's");
        run =
            test_shell("ANNEAL_STANDIN_FAULT=garbage " ON_STANDIN "anneal bench %s --json", *kind);
        assert_string_equal(exited(1, run).out, "");
    }
}
