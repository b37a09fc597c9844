#include "support/runs.h"

static void refuses_data(const char *path, const char *part) {
    expect_refusal(1, test_shell("anneal train --model tiny --seq 8 --out run --data %s", path),
                   part);
    exited(0, test_shell("test ! -e run"));
}

TEST(bad_data_is_named_with_its_cause) {
    refuses_data("absent.txt", "absent.txt: No such file");
    uint16_t ids[40] = {[33] = 256};
    test_file("short.bin", ids, 16);
    refuses_data("short.bin", "short.bin is too short: it has 8 tokens");
    test_file("foreign.bin", ids, sizeof ids);
    refuses_data("foreign.bin", "foreign.bin");
    refuses_data("foreign.bin", "vocabulary");
    test_file("odd.bin", ids, 41);
    refuses_data("odd.bin", "odd.bin");
    test_text_file("empty.txt", "");
    refuses_data("empty.txt", "empty.txt");
}

TEST(an_unsupported_config_is_named_with_its_cause) {
    static const char *const cases[][2] = {
        {"s/qwen3/mamba/", "mamba"},
        {"s/{/{\"hidden_act\": \"gelu\",/", "hidden_act"},
        {"s/{/{\"rope_scaling\": {\"rope_type\": \"longrope\"},/", "longrope"},
        {"s/value_heads\": 2/value_heads\": 3/", "num_key_value_heads"},
        {"s/: 12/: 13/", "head_dim"},
        {"s/: 40/: -40/", "hidden_size"},
        {"s/}//", "line"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        small_model(2);
        Outcome run = test_shell("sed -i.old '%s' small/config.json && " TRAIN, cases[i][0]);
        expect_refusal(1, run, cases[i][1]);
        expect_contains(run.err, "small/config.json");
    }
}

TEST(a_model_too_big_for_memory_is_refused_before_it_is_loaded) {
    small_model(100);
    expect_refusal(
        1,
        test_shell("sed -i.old 's/: 40/: 16384/; s/: 72/: 65536/' small/config.json && " TRAIN
                   "--device cpu"),
        "memory");
}

TEST(a_folder_without_weights_suggests_scratch) {
    small_model(1);
    expect_refusal(1, test_shell("anneal train --model small --tokenizer bytes --data " FABLES),
                   "--scratch");
}

TEST(a_run_is_not_overwritten_unasked) {
    small_model(1);
    exited(0, test_shell(TRAIN "--out run && cp -R run before"));
    Outcome again = test_shell(TRAIN "--out run --seed 7");
    expect(again.status != 0);
    expect_contains(again.err, "--overwrite");
    exited(0, test_shell("diff -r run before"));
}

TEST(wrong_usage_says_what_is_right) {
    expect_refusal(2, test_shell("anneal train --stpes 4"), "--steps");
    expect_refusal(2, test_shell("anneal trian"), "train");
    expect_refusal(2, test_shell("anneal train --steps 4x"), "4x");
    expect_refusal(2, test_shell("anneal plan --model tiny --chip m9"), "m1|m2|m3|m4|m5");
}
