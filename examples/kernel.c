/* Runs a MIL program: a gain for each channel. Usage: kernel [ane|sim] */
#include <anneal.h>
#include <stdio.h>
#include <stdlib.h>

enum { CHANNELS = 4, WIDTH = 32 };

static const char program[] =
    "program(1.3) [buildInfo = dict<string, string>({{\"coremlc-version\", \"3505.4.1\"}})] {\n"
    "  func main<ios18>(tensor<fp16, [1, 4, 1, 32]> x) {\n"
    "    tensor<fp16, [1, 4, 1, 1]> g = const()[name = string(\"g\"),\n"
    "      val = tensor<fp16, [1, 4, 1, 1]>(BLOBFILE(\n"
    "        path = string(\"@model_path/weights/g.bin\"), offset = uint64(64)))];\n"
    "    tensor<fp16, [1, 4, 1, 32]> y = mul(x = x, y = g)[name = string(\"y\")];\n"
    "  } -> (y);\n"
    "}\n";

int main(int argc, char **argv) {
    anneal_error error;
    anneal_device_options where = ANNEAL_DEVICE_OPTIONS;
    where.name = argc > 1 ? argv[1] : "ane";
    anneal_device *device = anneal_device_open(&where, &error);

    float gains[CHANNELS] = {1, 2, 3, 4}, values[CHANNELS * WIDTH];
    for (int i = 0; i < CHANNELS * WIDTH; i++)
        values[i] = 0.5f;
    anneal_blob blob = {.path = "@model_path/weights/g.bin"};
    void *file = device ? anneal_blob_create("fp16", gains, CHANNELS, &blob.size, &error) : NULL;
    blob.data = file;
    anneal_kernel_options options = ANNEAL_KERNEL_OPTIONS;
    options.blobs = &blob;
    options.blob_count = 1;

    anneal_kernel *kernel =
        file ? anneal_kernel_compile(device, program, sizeof program, &options, &error) : NULL;
    bool ok = kernel &&
              anneal_kernel_write(kernel, anneal_kernel_input(kernel, 0), values, &error) &&
              anneal_kernel_evaluate(kernel, &error) &&
              anneal_kernel_read(kernel, anneal_kernel_output(kernel, 0), values, &error);
    if (ok)
        printf("on %s: %g %g %g %g\n", anneal_device_name(device), values[0], values[WIDTH],
               values[2 * WIDTH], values[3 * WIDTH]);
    else
        fprintf(stderr, "%s\n", error.message);
    anneal_kernel_free(kernel);
    free(file);
    anneal_device_free(device);
    return !ok;
}
