/* Reading what callers of the public API pass. */
#pragma once

#include "base/error.h"

/* Copies a caller's option struct, which may be NULL or from another release, over `options`,
 * which holds the defaults. Both start with their size. A new field must start past the
 * struct's old size, since a caller's padding holds anything. */
bool options_take(void *options, const void *given, anneal_error *error);

/* Sets `choice` to the place of `given` in `names`, or to 0 for NULL. */
bool options_choose(size_t *choice, const char *option, const char *given,
                    const char *const names[], size_t count, anneal_error *error);
