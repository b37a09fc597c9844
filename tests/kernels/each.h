/* Runs a case once for each instruction set of this processor, on three threads. */
#pragma once

#include "kernels/kernels.h"
#include "support/test.h"

#include <math.h>

#define KERNEL_TEST(name)                                                                          \
    static void name##_with(const Kernels *k, Pool *pool);                                         \
    TEST(name) {                                                                                   \
        Pool *pool = pool_create(3, &test_error);                                                  \
        expect_ok(pool);                                                                           \
        for (size_t i = 0; kernels_available(i); i++)                                              \
            name##_with(kernels_available(i), pool);                                               \
        pool_free(pool);                                                                           \
    }                                                                                              \
    static void name##_with(const Kernels *k, Pool *pool)

#define TIGHT ((Tolerance){1e-5, 1e-5})
