/* Growing byte strings. An all-zero Buffer is empty and ready. */
#pragma once

#include "base/common.h"

/* Once it holds anything, `data` ends with a NUL that `size` does not count. After a failed
 * allocation it sets `failed` and ignores further additions, so callers check once. */
typedef struct Buffer {
    char *data;
    size_t size, capacity;
    bool failed;
} Buffer;

/* Adds `size` bytes for the caller to fill. NULL once the buffer has failed. */
void *buffer_extend(Buffer *buffer, size_t size);
void buffer_append(Buffer *buffer, const void *bytes, size_t size);
void buffer_print(Buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
void buffer_truncate(Buffer *buffer, size_t size);
void buffer_free(Buffer *buffer);

/* The caller frees the result. NULL when out of memory. */
char *string_format(const char *format, ...) PRINTF_LIKE(1, 2);
