/* Large allocations, and what the machine has room for. */
#pragma once

#include "base/error.h"

/* Zeroed, page-aligned, on huge pages where the system has them, and backed only once touched.
 * NULL when out of memory. Release it with the size that it was given. */
void *memory_reserve(size_t size);
void memory_release(void *memory, size_t size);

/* The least of physical memory, the container's limit and the address-space limit. */
size_t memory_limit(void);

/* Fails unless `size` bytes are within the limit. `what` is the subject of the message. */
bool memory_check(double size, const char *what, const char *advice, anneal_error *error);
