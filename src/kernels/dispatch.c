/* Chooses the instruction set at run time. */
#include "kernels/kernels.h"

#include <pthread.h>
#include <stdlib.h>

extern const Kernels avx512_kernels, avx2_kernels, neon_kernels, plain_kernels;

static const Kernels *available[4], *named;
static pthread_once_t surveyed = PTHREAD_ONCE_INIT;

static void survey(void) {
    size_t count = 0;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        available[count++] = &avx512_kernels;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) /* F16C came earlier */
        available[count++] = &avx2_kernels;
#elif defined(__aarch64__)
    available[count++] = &neon_kernels;
#endif
    available[count++] = &plain_kernels;
    const char *wanted = getenv("ANNEAL_ISA");
    while (count-- > 0)
        if (!wanted || !*wanted || strcmp(wanted, available[count]->name) == 0)
            named = available[count];
}

const Kernels *kernels_available(size_t index) {
    pthread_once(&surveyed, survey);
    return index < COUNT(available) ? available[index] : NULL;
}

const Kernels *kernels(void) {
    const Kernels *fastest = kernels_available(0);
    return named ? named : fastest;
}

bool kernels_check(anneal_error *error) {
    const Kernels *fastest = kernels_available(0);
    return named || fail_option(error, "ANNEAL_ISA=%s is not available here; try %s or plain",
                                getenv("ANNEAL_ISA"), fastest->name);
}
