#include "base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Under AddressSanitizer each allocation gets a block of its own, so that overruns show. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SEPARATE_BLOCKS
#endif
#endif
#if defined(SEPARATE_BLOCKS) || defined(__SANITIZE_ADDRESS__)
enum { BLOCK_BYTES = 0 };
#else
enum { BLOCK_BYTES = 64 * 1024 };
#endif

typedef struct ArenaBlock {
    struct ArenaBlock *older;
    size_t used, capacity;
    alignas(max_align_t) unsigned char bytes[];
} ArenaBlock;

void *arena_alloc(Arena *arena, size_t count, size_t size) {
    if (size && count > SIZE_MAX / 2 / size)
        return NULL;
    size_t bytes = count * size;
    ArenaBlock *block = arena->newest;
    size_t start = block ? round_up(block->used, alignof(max_align_t)) : 0;
    if (!block || start + bytes > block->capacity) {
        size_t capacity = max_size(bytes, BLOCK_BYTES);
        block = calloc(1, sizeof *block + capacity);
        if (!block)
            return NULL;
        block->older = arena->newest;
        block->capacity = capacity;
        arena->newest = block;
        start = 0;
    }
    block->used = start + bytes;
    return block->bytes + start;
}

char *arena_format(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : arena_alloc(arena, (size_t)length + 1, 1);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

void *arena_grow(Arena *arena, void *items, size_t count, size_t size) {
    if (count & (count - 1)) /* the capacity is the next power of two */
        return items;
    void *grown = arena_alloc(arena, count ? 2 * count : 1, size);
    if (grown && count)
        memcpy(grown, items, count * size);
    return grown;
}

void arena_free(Arena *arena) {
    while (arena->newest) {
        ArenaBlock *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}
