/* A program's ports: from its text, then corrected by what the loaded model reports. */
#pragma once

#include "apple/objects.h"
#include "base/arena.h"
#include "device/device.h"

typedef struct PortGroup {
    Port *ports;     /* in alphabetical order */
    size_t *indices; /* of each in a request */
    size_t count;
} PortGroup;

enum { INPUTS, OUTPUTS };

bool ports_from_text(PortGroup groups[2], const ProgramSource *source, Arena *arena,
                     anneal_error *error);

/* What the attributes leave out stays as it is; they may be nil. */
bool ports_from_model(PortGroup groups[2], Id attributes, anneal_error *error);
