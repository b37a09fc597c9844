"""A ctypes client of libane_bridge: a 1x1 convolution that reverses 32 channels.

python3 examples/bridge.py build/libane_bridge.dylib
"""

import struct
import sys
from ctypes import CDLL, byref, c_bool, c_float, c_size_t, c_void_p, create_string_buffer

SIZE = 32
PROGRAM = b"""program(1.3) [buildInfo = dict<string, string>({{"coremlc-version", "3505.4.1"}})] {
  func main<ios18>(tensor<fp16, [1, 32, 1, 32]> x) {
    tensor<fp16, [32, 32, 1, 1]> w = const()[name = string("w"),
      val = tensor<fp16, [32, 32, 1, 1]>(BLOBFILE(
        path = string("@model_path/weights/weight.bin"), offset = uint64(64)))];
    tensor<int32, [2]> ones = const()[name = string("ones"), val = tensor<int32, [2]>([1, 1])];
    tensor<int32, [4]> pad = const()[name = string("pad"), val = tensor<int32, [4]>([0, 0, 0, 0])];
    string valid = const()[name = string("valid"), val = string("valid")];
    int32 one = const()[name = string("one"), val = int32(1)];
    tensor<fp16, [1, 32, 1, 32]> y = conv(x = x, weight = w, strides = ones, dilations = ones,
      pad = pad, pad_type = valid, groups = one)[name = string("y")];
  } -> (y);
}"""


def main() -> None:
    bridge = CDLL(sys.argv[1])
    bridge.ane_bridge_build_weight_blob.restype = c_void_p
    bridge.ane_bridge_compile.restype = c_void_p
    bridge.ane_bridge_eval.restype = c_bool
    if bridge.ane_bridge_init() != 0:
        sys.exit(1)

    matrix = [float(row + column == SIZE - 1) for row in range(SIZE) for column in range(SIZE)]
    weights, length = (c_float * len(matrix))(*matrix), c_size_t()
    blob = c_void_p(bridge.ane_bridge_build_weight_blob(weights, SIZE, SIZE, byref(length)))
    size = c_size_t(2 * SIZE * SIZE)
    ports = (1, byref(size), 1, byref(size))
    kernel = c_void_p(
        bridge.ane_bridge_compile(PROGRAM, c_size_t(len(PROGRAM)), blob, length, *ports)
    )
    bridge.ane_bridge_free_blob(blob)
    if not kernel:
        sys.exit(1)

    layout = f"<{SIZE * SIZE}e"
    bridge.ane_bridge_write_input(
        kernel, 0, struct.pack(layout, *(i // SIZE for i in range(SIZE * SIZE))), size
    )
    result, evaluated = create_string_buffer(size.value), bridge.ane_bridge_eval(kernel)
    bridge.ane_bridge_read_output(kernel, 0, result, size)
    bridge.ane_bridge_free(kernel)
    if not evaluated:
        sys.exit(1)
    print(struct.unpack(layout, result.raw)[: 4 * SIZE : SIZE])


if __name__ == "__main__":
    main()
