/* Many small allocations with one lifetime. An all-zero Arena is empty and ready. */
#pragma once

#include "base/common.h"

typedef struct Arena {
    struct ArenaBlock *newest;
} Arena;

/* Zeroed and aligned for any scalar type. NULL when out of memory. */
void *arena_alloc(Arena *arena, size_t count, size_t size);
#define ARENA_NEW(arena, Type, count) ((Type *)arena_alloc(arena, count, sizeof(Type)))

char *arena_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);

/* Makes room for one more item in an array that starts as NULL and has only ever grown through
 * this call. Returns the array, which may have moved, or NULL when out of memory. */
void *arena_grow(Arena *arena, void *items, size_t count, size_t size);

void arena_free(Arena *arena);
