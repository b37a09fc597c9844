/* Seeded, and quick; `make fuzz` looks harder. */
#include "base/random.h"
#include "read.h"
#include "support/runs.h"

#include <string.h>
#include <unistd.h>

TEST(a_damaged_file_is_read_or_refused_with_a_message) {
    Outcome seeds = exited(0, test_shell("'" SOURCE_DIR "/tests/fuzz/make-seeds'"));
    Random random = {1};
    expect(chdir(test_path(".")) == 0);
    for (char *path = strtok(seeds.out, "\n"); path; path = strtok(NULL, "\n")) {
        size_t size, refused = 0;
        char *seed = test_read(path, &size), *copy = test_bytes(size);
        for (int round = 0; round < 150; round++) {
            memcpy(copy, seed, size);
            for (int change = 0; change <= round % 3; change++)
                copy[random_below(&random, round % 2 ? size : min_size(size, 200))] =
                    round % 5 ? seed[random_below(&random, size)] : (char)random_next(&random);
            refused += !read_as(path, copy, round % 7 ? size : random_below(&random, size));
        }
        if (!refused || !read_as(path, seed, size))
            fail_msg("%s is always accepted, or never", path);
    }
    expect(chdir("/") == 0);
}

TEST(random_shapes_train_alike_on_the_simulator_and_the_cpu) {
    Random r = {2};
    small_model(1);
    for (size_t i = 0; i < 12; i++) {
        size_t n[8];
        for (size_t j = 0; j < COUNT(n); j++)
            n[j] = 1 + random_below(&r, (size_t[]){90, 90, 3, 3, 20, 300, 70, 3}[j]);
        test_text_file(
            "small/config.json",
            test_format("{\"model_type\":\"%s\",\"hidden_size\":%zu,\"intermediate_size\":%zu,"
                        "\"num_key_value_heads\":%zu,\"num_attention_heads\":%zu,"
                        "\"head_dim\":%zu,\"vocab_size\":%zu,\"num_hidden_layers\":2}",
                        (const char *[]){"llama", "qwen2", "qwen3"}[i % 3], n[0] + 3, n[1], n[2],
                        n[2] * n[3], 2 * n[4], 255 + n[5]));
        const char *job =
            test_format(TRAIN "--overwrite --seq %zu --batch %zu --accum 2 --lr 1e-3 %s", n[6],
                        n[7], i % 5 ? "" : "--lora 3");
        Outcome sim = test_shell("%s --device sim --chip m%zu --profile %s", job, 1 + i % 5,
                                 i % 2 ? "fast" : "portable");
        expect_same_losses(sim, test_shell("%s --device cpu", job), 3e-3);
        assert_int_equal(count_lines(sim.err, "warning"), 0);
    }
}
