/* Reads weight files, and refuses every departure from their format. */
#include "sim/syntax.h"

#include <math.h>

enum { UNIT = 64 };

static uint64_t little_endian(const unsigned char *bytes, size_t size) {
    uint64_t value = 0;
    while (size-- > 0)
        value = value << 8 | bytes[size];
    return value;
}

static float decode(const unsigned char *bytes, Element element) {
    switch (element) {
    case FP16:
        return f16_to_float((uint16_t)little_endian(bytes, 2));
    case FP32:
        return float_from_bits((uint32_t)little_endian(bytes, 4));
    case INT32:
        return (float)(int32_t)little_endian(bytes, 4);
    case INT8:
        return (int8_t)*bytes;
    default:
        return *bytes;
    }
}

bool blob_read(const Blob *file, uint64_t offset, const MilType *type, Arena *arena, float **data,
               anneal_error *error) {
    static const struct {
        unsigned code, size;
    } kinds[ELEMENT_COUNT] = {
        [FP16] = {1, 2}, [FP32] = {2, 4}, [UINT8] = {3, 1}, [INT8] = {4, 1}, [INT32] = {14, 4}};
    const unsigned char *bytes = file->data;
    size_t count = element_count(type), size = kinds[type->element].size;
    if (file->size < UNIT || little_endian(bytes + 4, 4) != 2 || little_endian(bytes, 4) == 0)
        return fail_engine(error, "it has no header of version 2");
    if (offset % UNIT || offset > file->size - UNIT ||
        little_endian(bytes + offset, 4) != 0xdeadbeef)
        return fail_engine(error, "no record starts at offset %zu", (size_t)offset);
    const unsigned char *record = bytes + offset;
    if (!size || little_endian(record + 4, 4) != kinds[type->element].code)
        return fail_engine(error, "the record's type is not %s", element_names[type->element]);
    uint64_t length = little_endian(record + 8, 8), start = little_endian(record + 16, 8);
    if (length != count * size)
        return fail_engine(error, "the record has %zu bytes, and the tensor needs %zu",
                           (size_t)length, count * size);
    if (start % UNIT || start < offset + UNIT || start > file->size || length > file->size - start)
        return fail_engine(error, "the record's data offset of %zu is wrong", (size_t)start);
    if (!(*data = ARENA_NEW(arena, float, count)))
        return fail_memory(error, "reading weights");
    for (size_t i = 0; i < count; i++) {
        float value = decode(bytes + start + i * size, type->element);
        (*data)[i] = isnan(value) ? INFINITY : value;
    }
    return true;
}
