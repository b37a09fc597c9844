/* What passes on one device share. */
#pragma once

#include "base/pool.h"
#include "device/device.h"

typedef enum Profile { PROFILE_AUTO, PROFILE_PORTABLE, PROFILE_FAST } Profile;

typedef struct Runtime {
    Pool *pool;
    Device *device;                /* NULL on the CPU */
    struct ProgramCache *programs; /* NULL on the CPU */
    Chip chip;                     /* for estimates */
    Profile profile;
    anneal_listener listener;
} Runtime;
