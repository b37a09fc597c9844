#include "../bridge/ane_bridge.h"
#include "base/dtype.h"
#include "support/runs.h"

#include <stdlib.h>

enum { WIDTH = 32, BYTES = 2 * WIDTH * 2 };

static const char program[] =
    "program(1.3) [buildInfo = dict<string, string>({{\"coremlc-version\", \"3505.4.1\"}})] {\n"
    "func main<ios18>(tensor<fp16, [1, 1, 2, 32]> x) {\n"
    "tensor<fp16, [2, 2]> w = const()[name = string(\"w\"), val = tensor<fp16, [2, 2]>(BLOBFILE(\n"
    "  path = string(\"@model_path/weights/weight.bin\"), offset = uint64(64)))];\n"
    "tensor<fp16, [1, 1, 2, 32]> y = matmul(x = w, y = x, transpose_x = bool(false),\n"
    "  transpose_y = bool(false))[name = string(\"y\")];\n"
    "} -> (y);\n}\n";

TEST(the_bridge_runs_a_program_and_keeps_copies_in_bounds) {
    setenv("ANNEAL_SYSTEM_ROOT", BUILD_DIR "/standin", 1);
    assert_int_equal(ane_bridge_init(), 0);
    size_t size, port = BYTES;
    uint8_t *blob = ane_bridge_build_weight_blob_transposed((float[]){1, 2, 3, 4}, 2, 2, &size);
    expect(!ane_bridge_compile(program, sizeof program - 1, blob, size - 2, 1, &port, 1, &port));
    ANEKernelHandle *k =
        ane_bridge_compile(program, sizeof program - 1, blob, size, 1, &port, 1, &port);
    ane_bridge_free_blob(blob);
    expect(k);

    uint16_t *values = test_bytes(BYTES);
    values[0] = f16_from_float(10);
    values[WIDTH] = f16_from_float(100);
    ane_bridge_write_input(k, 0, values, 1 << 20);
    ane_bridge_write_input(k, 1, values, BYTES);
    expect(ane_bridge_eval(k));
    ane_bridge_read_output(k, 0, values, 1 << 20);
    expect(f16_to_float(values[0]) == 310 && f16_to_float(values[WIDTH]) == 420);
    ane_bridge_free(k);
}

TEST(the_example_runs_through_the_driver) {
    small_model(1);
    expect_contains(exited(0, test_shell(ON_STANDIN "'" BUILD_DIR "/examples/kernel'")).out,
                    "on stand-in: 0.5 1 1.5 2");
}
