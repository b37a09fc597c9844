#include "support/test.h"

#include "base/arena.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/random.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_CASES = 512, GUARD_BYTES = 64, GUARD = 0xa5 };

typedef struct Case {
    const char *name;
    void (*run)(void);
} Case;

typedef struct Allocation {
    struct Allocation *older;
    unsigned char *block;
    size_t size;
} Allocation;

static Case cases[MAX_CASES];
static size_t case_count;

static struct {
    Arena arena;
    Allocation *allocations;
    Random random;
    char *folder;
} current;

anneal_error test_error;

void test_register(const char *name, void (*run)(void)) {
    if (case_count == MAX_CASES)
        abort();
    cases[case_count++] = (Case){name, run};
}

void test_fail(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprint_error(format, arguments);
    va_end(arguments);
    print_error("\n");
    _fail(file, line);
    abort();
}

void test_skip(const char *reason) {
    print_message("skipped: %s\n", reason);
    skip();
    abort();
}

void test_contains(const char *file, int line, const char *text, const char *part) {
    if (!text || !strstr(text, part))
        test_fail(file, line, "\"%s\" is not in: %s", part, text ? text : "(null)");
}

void *test_bytes(size_t size) {
    Allocation *allocation = ARENA_NEW(&current.arena, Allocation, 1);
    unsigned char *block = arena_alloc(&current.arena, size + 2 * GUARD_BYTES, 1);
    expect(allocation && block);
    memset(block, GUARD, GUARD_BYTES);
    memset(block + GUARD_BYTES + size, GUARD, GUARD_BYTES);
    *allocation = (Allocation){current.allocations, block, size};
    current.allocations = allocation;
    return block + GUARD_BYTES;
}

double *test_doubles(size_t count) {
    return test_bytes(count * sizeof(double));
}

float *test_output(size_t count) {
    float *values = test_bytes(count * sizeof(float));
    for (size_t i = 0; i < count; i++)
        values[i] = NAN;
    return values;
}

float *test_uniform(size_t count, float low, float high) {
    float *values = test_bytes(count * sizeof(float));
    for (size_t i = 0; i < count; i++)
        values[i] = low + (high - low) * (float)random_uniform(&current.random);
    return values;
}

PRINTF_LIKE(1, 0) static char *format_list(const char *format, va_list arguments) {
    char *text = NULL;
    expect(vasprintf(&text, format, arguments) >= 0);
    char *kept = arena_format(&current.arena, "%s", text);
    free(text);
    expect(kept);
    return kept;
}

char *test_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    return text;
}

void test_close(const char *file, int line, const float *got, const double *want, size_t count,
                Tolerance tolerance) {
    size_t worst = 0;
    double worst_excess = 0;
    for (size_t i = 0; i < count; i++) {
        if (got[i] == want[i])
            continue;
        double allowed = tolerance.absolute + tolerance.relative * fabs(want[i]);
        double excess = fabs(got[i] - want[i]) - allowed;
        if (isnan(excess))
            excess = INFINITY;
        if (excess > worst_excess) {
            worst = i;
            worst_excess = excess;
        }
    }
    if (worst_excess > 0)
        test_fail(file, line, "element %zu of %zu is %.9g, not %.9g", worst, count, got[worst],
                  want[worst]);
}

char *test_path(const char *name) {
    return test_format("%s/%s", current.folder, name);
}

char *test_file(const char *name, const void *data, size_t size) {
    char *path = test_path(name), *parent = test_path(name);
    *strrchr(parent, '/') = '\0';
    expect_ok(directory_create(parent, &test_error));
    FILE *file = fopen(path, "wb");
    expect(file);
    size_t written = size ? fwrite(data, 1, size, file) : 0;
    expect(fclose(file) == 0 && written == size);
    return path;
}

char *test_text_file(const char *name, const char *text) {
    return test_file(name, text, strlen(text));
}

char *test_read(const char *path, size_t *size) {
    MappedFile file;
    expect_ok(file_map(&file, path, &test_error));
    char *copy = memcpy(test_bytes(file.size + 1), file.data, file.size);
    if (size)
        *size = file.size;
    file_unmap(&file);
    return copy;
}

Outcome test_shell(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *command = format_list(format, arguments);
    va_end(arguments);
    int status = system(test_format("cd '%s' && PATH='%s':\"$PATH\" && (%s\n) >.out 2>.err",
                                    current.folder, BUILD_DIR, command));
    return (Outcome){WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                     test_read(test_path(".out"), NULL), test_read(test_path(".err"), NULL)};
}

static int set_up(void **state) {
    const Case *test = *state;
    const char *temporary = getenv("TMPDIR");
    current.random = (Random){hash_bytes(test->name, strlen(test->name), 0)};
    current.folder = test_format("%s/anneal-test-XXXXXX", temporary ? temporary : "/tmp");
    test_error = (anneal_error){0};
    setenv("ANNEAL_DEVICE", "cpu", 1); /* a Mac's engine is for `anneal doctor` to test */
    return mkdtemp(current.folder) ? setenv("XDG_CACHE_HOME", current.folder, 1) : -1;
}

static void run_case(void **state) {
    ((const Case *)*state)->run();
    for (const Allocation *a = current.allocations; a; a = a->older)
        for (size_t i = 0; i < GUARD_BYTES; i++)
            if (a->block[i] != GUARD || a->block[GUARD_BYTES + a->size + i] != GUARD)
                fail_msg("something wrote outside a buffer of %zu bytes", a->size);
}

static int tear_down(void **state) {
    (void)state;
    bool removed = path_remove(current.folder, NULL);
    arena_free(&current.arena);
    current.allocations = NULL;
    return removed ? 0 : -1;
}

int main(int argc, char **argv) {
    static struct CMUnitTest chosen[MAX_CASES];
    size_t count = 0;
    for (size_t i = 0; i < case_count; i++)
        if (argc < 2 || strstr(cases[i].name, argv[1]))
            chosen[count++] =
                (struct CMUnitTest){cases[i].name, run_case, set_up, tear_down, &cases[i]};
    return count == 0 || _cmocka_run_group_tests(argv[0], chosen, count, NULL, NULL) != 0;
}
