#include "engine/blob.h"

#include <assert.h>

typedef struct BlobHeader {
    uint32_t records, version;
    uint8_t reserved[56];
    uint32_t sentinel, type;
    uint64_t data_size, data_offset;
    uint8_t record_reserved[40];
} BlobHeader;

static_assert(sizeof(BlobHeader) == BLOB_DATA_OFFSET, "the data follows the header");

void blob_write_header(void *file, DType dtype, size_t count) {
    static const uint32_t types[] = {
        [DTYPE_F16] = 1, [DTYPE_F32] = 2, [DTYPE_I8] = 4, [DTYPE_I32] = 14};
    assert(types[dtype]);
    BlobHeader header = {
        .records = 1,
        .version = 2,
        .sentinel = 0xdeadbeef,
        .type = types[dtype],
        .data_size = count * dtype_size(dtype),
        .data_offset = BLOB_DATA_OFFSET,
    };
    memcpy(file, &header, sizeof header);
}
