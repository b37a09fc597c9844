/* The innermost product: a few rows of results, held in registers. */
#pragma once

#include "kernels/generic/convert.h"

enum { TILE_ROWS = 6, TILE_COLS = TILE_VECTORS * LANES, LINE = 64 };

/* c[rows, cols] = alpha a b + addend. All TILE_COLS of each row of b must be readable. */
typedef struct Tile {
    float *c;
    const float *addend;
    size_t stride;
    const float *a;
    size_t a_row_step, a_depth_step;
    const float *b;
    size_t b_stride;
    size_t rows, cols, depth;
    float alpha;
} Tile;

INLINE void store_tile(const Tile *t, Vec sums[TILE_ROWS][TILE_VECTORS], size_t rows, size_t cols) {
    float *c = t->c;
    const float *addend = t->addend;
    const size_t stride = t->stride;
    const Vec alpha = splat(t->alpha);
    UNROLLED
    for (size_t r = 0; r < TILE_ROWS; r++) {
        UNROLLED
        for (size_t v = 0; v < TILE_VECTORS; v++) {
            if (r >= rows || v * LANES >= cols)
                continue;
            size_t at = r * stride + v * LANES, left = cols - v * LANES;
            Vec base = addend ? load(addend + at, left) : splat(0);
            store(c + at, multiply_add(sums[r][v], alpha, base), left);
        }
    }
}

static __attribute__((noinline)) void store_edge_tile(const Tile *t,
                                                      Vec sums[TILE_ROWS][TILE_VECTORS]) {
    store_tile(t, sums, min_size(t->rows, TILE_ROWS), t->cols);
}

/* Does the first TILE_ROWS rows and TILE_COLS columns, or as many as there are. */
static __attribute__((noinline)) void multiply_tile(const Tile *t) {
    Vec sums[TILE_ROWS][TILE_VECTORS];
    const float *a[TILE_ROWS], *b = t->b;
    UNROLLED
    for (size_t r = 0; r < TILE_ROWS; r++) {
        size_t row = min_size(r, t->rows - 1);
        a[r] = t->a + row * t->a_row_step;
        UNROLLED
        for (size_t v = 0; v < TILE_VECTORS; v++) {
            sums[r][v] = splat(0);
            if (v * LANES % (LINE / sizeof(float)) == 0)
                __builtin_prefetch(t->c + row * t->stride + v * LANES, 1, 2);
        }
    }
    const size_t step = t->a_depth_step, end = t->depth * step, b_stride = t->b_stride;
#pragma GCC unroll 2
    for (size_t at = 0; at < end; at += step, b += b_stride) {
        Vec row[TILE_VECTORS];
        UNROLLED
        for (size_t v = 0; v < TILE_VECTORS; v++)
            row[v] = load(b + v * LANES, LANES);
        UNROLLED
        for (size_t r = 0; r < TILE_ROWS; r++) {
            Vec factor = splat(a[r][at]);
            UNROLLED
            for (size_t v = 0; v < TILE_VECTORS; v++)
                sums[r][v] = multiply_add(factor, row[v], sums[r][v]);
        }
    }
    if (t->rows >= TILE_ROWS && t->cols >= TILE_COLS) {
        store_tile(t, sums, TILE_ROWS, TILE_COLS);
        return;
    }
    Vec spilled[TILE_ROWS][TILE_VECTORS]; /* taking the address of `sums` would spill it always */
    UNROLLED
    for (size_t r = 0; r < TILE_ROWS; r++) {
        UNROLLED
        for (size_t v = 0; v < TILE_VECTORS; v++)
            spilled[r][v] = sums[r][v];
    }
    store_edge_tile(t, spilled);
}

/* Any number of rows and columns, of operands that are already in the cache. */
static void multiply_tiles(Tile whole) {
    for (size_t col = 0; col < whole.cols; col += TILE_COLS) {
        for (size_t row = 0; row < whole.rows; row += TILE_ROWS) {
            Tile t = whole;
            t.c += row * t.stride + col;
            t.addend = t.addend ? t.addend + row * t.stride + col : NULL;
            t.a += row * t.a_row_step;
            t.b += col;
            t.rows -= row;
            t.cols -= col;
            multiply_tile(&t);
        }
    }
}

/* Copies rows of up to TILE_COLS, and pads them to that with zeros. */
static void pack_panel(float *panel, const float *from, size_t stride, size_t rows, size_t cols) {
    for (size_t r = 0; r < rows; r++, panel += TILE_COLS, from += stride) {
        UNROLLED
        for (size_t c = 0; c < TILE_COLS; c += LANES)
            store(panel + c, c < cols ? load(from + c, cols - c) : splat(0), LANES);
    }
}
