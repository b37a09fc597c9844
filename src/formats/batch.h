#pragma once

#include "base/common.h"

/* Sequences of one length, end to end; each array has an entry for every token. */
typedef struct Batch {
    int32_t *ids;
    int32_t *targets; /* the token to predict from here, or -1 for none */
    int32_t *starts;  /* the place in its sequence where this token's row begins */
} Batch;
