/* What every test uses, on top of cmocka. Define cases with TEST; main is supplied, and runs those
 * whose names contain its argument. What these helpers hand out is freed when the case ends. */
#pragma once

#include "base/error.h"

#include <setjmp.h>
#include <stdarg.h>

#pragma push_macro("fail") /* cmocka has its own; tests use fail_msg */
#undef fail
#include <cmocka.h>
#undef fail
#pragma pop_macro("fail")
#undef fail_msg
#define fail_msg(...) (test_fail(__FILE__, __LINE__, __VA_ARGS__))
_Noreturn void test_fail(const char *file, int line, const char *format, ...) PRINTF_LIKE(3, 4);

void test_register(const char *name, void (*run)(void));
#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void) {                               \
        test_register(#name, name);                                                                \
    }                                                                                              \
    static void name(void)

/* Unlike cmocka's assertions, this one is known to analysers not to return. */
#define expect(condition) ((condition) ? (void)0 : fail_msg("%s is false", #condition))

/* Pass &test_error to the call under test. */
extern anneal_error test_error;
#define expect_ok(call) ((call) ? (void)0 : fail_msg("%s: %s", #call, test_error.message))
#define expect_error(call, part)                                                                   \
    ((call) ? fail_msg("%s should have failed", #call) : expect_contains(test_error.message, part))
#define expect_contains(text, part) test_contains(__FILE__, __LINE__, text, part)
void test_contains(const char *file, int line, const char *text, const char *part);

_Noreturn void test_skip(const char *reason);

/* Zeroed, with guard bytes on both sides that are checked when the case ends. */
void *test_bytes(size_t size);
double *test_doubles(size_t count);
float *test_output(size_t count); /* all NaN */
/* Seeded by the case's name. */
__attribute__((returns_nonnull)) float *test_uniform(size_t count, float low, float high);
char *test_format(const char *format, ...) PRINTF_LIKE(1, 2);

typedef struct Tolerance {
    double relative, absolute;
} Tolerance;

/* Rejects NaN, and names the worst element. */
#define expect_close(got, want, count, ...)                                                        \
    test_close(__FILE__, __LINE__, got, want, count, __VA_ARGS__)
void test_close(const char *file, int line, const float *got, const double *want, size_t count,
                Tolerance tolerance);

/* A path in a folder of the case's own, which is also its XDG_CACHE_HOME. */
char *test_path(const char *name);
char *test_file(const char *name, const void *data, size_t size);
char *test_text_file(const char *name, const char *text);
char *test_read(const char *path, size_t *size); /* NUL-terminated; size may be NULL */

typedef struct Outcome {
    int status; /* 128 + the signal, if one ended it */
    char *out, *err;
} Outcome;

/* Runs a shell command in the case's folder, with the built `anneal` on the PATH. */
Outcome test_shell(const char *format, ...) PRINTF_LIKE(1, 2);
