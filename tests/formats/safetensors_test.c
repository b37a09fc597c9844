#include "formats/safetensors.h"
#include "support/test.h"

static bool open_with(SafeFile *file, const char *header, size_t data_size) {
    uint64_t length = strlen(header);
    char *bytes = test_bytes(8 + length + data_size + 1);
    memcpy(bytes, &length, 8);
    memcpy(bytes + 8, header, length + 1);
    return safetensors_open(file, test_file("w.safetensors", bytes, 8 + length + data_size),
                            &test_error);
}

#define ENTRY(name, shape, offsets)                                                                \
    "\"" name "\":{\"dtype\":\"BF16\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

TEST(tensors_are_found_by_name) {
    SafeFile file;
    expect_ok(open_with(&file, "{" ENTRY("b", "2,3", "4,16") "," ENTRY("a", "2", "0,4") "}", 16));
    const SafeTensor *a = safetensors_find(&file, "a"), *b = safetensors_find(&file, "b");
    expect(a && b && !safetensors_find(&file, "c"));
    expect(b->dtype == DTYPE_BF16 && b->rank == 2 && b->shape[1] == 3);
    expect((const char *)b->data == (const char *)a->data + 4);
    safetensors_close(&file);
}

TEST(a_header_that_disagrees_with_the_file_is_refused) {
    static const char *const headers[] = {
        "{" ENTRY("a", "16", "0,32") "}",
        "{" ENTRY("a", "4", "0,8") "}",
        "{" ENTRY("a", "7", "0,16") "}",
        "{" ENTRY("a", "-8", "0,16") "}",
        "{" ENTRY("a", "4611686018427387906,4", "0,16") "}",
        "{" ENTRY("a", "8", "0,16") "," ENTRY("b", "4", "8,16") "}",
        "{" ENTRY("a", "8", "0,16"),
        "[]",
    };
    SafeFile file;
    for (size_t i = 0; i < COUNT(headers); i++)
        expect_error(open_with(&file, headers[i], 16), "w.safetensors");
}
