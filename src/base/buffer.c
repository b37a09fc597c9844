#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *buffer_extend(Buffer *buffer, size_t size) {
    if (buffer->failed || size > SIZE_MAX / 4 - buffer->size) {
        buffer->failed = true;
        return NULL;
    }
    size_t needed = buffer->size + size + 1;
    if (!buffer->data || needed > buffer->capacity) {
        size_t capacity = max_size(max_size(needed, 2 * buffer->capacity), 64);
        char *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    char *added = buffer->data + buffer->size;
    buffer->size += size;
    added[size] = '\0';
    return added;
}

void buffer_append(Buffer *buffer, const void *bytes, size_t size) {
    void *added = buffer_extend(buffer, size);
    if (added && size)
        memcpy(added, bytes, size);
}

PRINTF_LIKE(2, 0) static void print_list(Buffer *buffer, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, arguments);
    char *added = buffer_extend(buffer, length < 0 ? SIZE_MAX : (size_t)length);
    if (added)
        vsnprintf(added, (size_t)length + 1, format, again);
    va_end(again);
}

void buffer_print(Buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_list(buffer, format, arguments);
    va_end(arguments);
}

void buffer_truncate(Buffer *buffer, size_t size) {
    if (size < buffer->size) {
        buffer->size = size;
        buffer->data[size] = '\0';
    }
}

void buffer_free(Buffer *buffer) {
    free(buffer->data);
    *buffer = (Buffer){0};
}

char *string_format(const char *format, ...) {
    Buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    print_list(&text, format, arguments);
    va_end(arguments);
    return text.data;
}
