/* Threads that share one loop at a time. */
#pragma once

#include "base/error.h"

typedef struct Pool Pool;

enum { POOL_MAX_THREADS = 256, POOL_SCRATCH_BYTES = 64 << 20 };

/* `scratch` is POOL_SCRATCH_BYTES, page-aligned, and private to the thread that runs the task. */
typedef void PoolTask(void *context, size_t index, void *scratch);

/* `threads` counts the caller, so a pool of one starts none. 0 is one per performance core. */
Pool *pool_create(size_t threads, anneal_error *error);
void pool_free(Pool *pool);
size_t pool_threads(const Pool *pool);

/* Runs task(0) to task(count - 1), each on whichever thread is free, and returns when all are
 * done. One thread drives a pool at a time, and tasks do not call this. */
void pool_run(Pool *pool, size_t count, PoolTask *task, void *context);

/* Another POOL_SCRATCH_BYTES, for data that the tasks of one kernel share. */
void *pool_shared_scratch(Pool *pool);
