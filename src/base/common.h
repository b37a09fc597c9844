/* The standard types and the arithmetic on sizes that every file needs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_index, first) __attribute__((format(printf, format_index, first)))

static inline size_t min_size(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t max_size(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t divide_up(size_t n, size_t unit) {
    return (n + unit - 1) / unit;
}

static inline size_t round_up(size_t n, size_t unit) {
    return divide_up(n, unit) * unit;
}
