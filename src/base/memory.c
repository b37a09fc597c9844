#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

void *memory_reserve(size_t size) {
    size = max_size(size, 1);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
#ifdef MADV_HUGEPAGE
    madvise(memory, size, MADV_HUGEPAGE); /* only a hint */
#endif
    return memory;
}

void memory_release(void *memory, size_t size) {
    if (memory)
        munmap(memory, max_size(size, 1));
}

/* SIZE_MAX where the file is absent or says "max". */
static size_t limit_in_file(const char *path) {
    char line[32] = "";
    FILE *file = fopen(path, "r");
    if (!file)
        return SIZE_MAX;
    size_t limit = fgets(line, sizeof line, file) ? strtoull(line, NULL, 10) : 0;
    fclose(file);
    return limit ? limit : SIZE_MAX;
}

size_t memory_limit(void) {
    size_t limit = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    limit = min_size(limit, limit_in_file("/sys/fs/cgroup/memory.max"));
    limit = min_size(limit, limit_in_file("/sys/fs/cgroup/memory/memory.limit_in_bytes"));
    struct rlimit address_space;
    if (getrlimit(RLIMIT_AS, &address_space) == 0 && address_space.rlim_cur != RLIM_INFINITY)
        limit = min_size(limit, (size_t)address_space.rlim_cur);
    return limit;
}

bool memory_check(double size, const char *what, const char *advice, anneal_error *error) {
    double limit = (double)memory_limit();
    if (size <= limit)
        return true;
    return fail_with(error, ANNEAL_NO_MEMORY,
                     "%s needs %.1f GB of memory, and this machine allows %.1f GB; %s", what,
                     size / 1e9, limit / 1e9, advice);
}
