/* Keeping a Mac from idle sleep during long work. */
#pragma once

#include "base/common.h"

typedef struct Awake {
    bool held; /* false on other systems, and where macOS refuses */
    uint32_t assertion;
} Awake;

/* `reason` is what `pmset -g assertions` shows. */
Awake awake_begin(const char *reason);
void awake_end(Awake *awake); /* accepts one that is not held */
