#include "base/pool.h"
#include "support/test.h"

#include <unistd.h>

static void count_visit(void *context, size_t index, void *scratch) {
    *(size_t *)scratch = index;
    ((size_t *)context)[index] += *(size_t *)scratch + 1;
}

TEST(every_task_runs_once_whether_workers_spin_or_sleep) {
    for (size_t threads = 1; threads <= 4; threads++) {
        Pool *pool = pool_create(threads, &test_error);
        expect_ok(pool);
        size_t *visits = test_bytes(37 * sizeof *visits);
        for (size_t round = 0; round < 200; round++) {
            if (round % 50 == 0)
                usleep(2000);
            pool_run(pool, 37, count_visit, visits);
        }
        pool_free(pool);
        for (size_t i = 0; i < 37; i++)
            assert_int_equal(visits[i], 200 * (i + 1));
    }
}

TEST(too_many_threads_are_refused) {
    expect_error(pool_create(100000, &test_error), "limit of 256");
}
