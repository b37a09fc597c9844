/* Weight files as Core ML writes them, with one tensor in each. */
#pragma once

#include "base/dtype.h"

/* BLOBFILE's offset names the record, which says where the data is. */
enum { BLOB_RECORD_OFFSET = 64, BLOB_DATA_OFFSET = 128 };

/* Writes the BLOB_DATA_OFFSET bytes that precede `count` elements of F16, F32, I8 or I32. */
void blob_write_header(void *file, DType dtype, size_t count);
