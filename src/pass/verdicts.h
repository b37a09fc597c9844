/* Remembers, for each chip and OS build, which programs failed the self-test. A failed compile
 * stalls the system's compiler, so it should happen only once. Passes are never remembered. */
#pragma once

#include "engine/mil_text.h"

bool verdict_is_failure(const Device *device, uint64_t identity, Dialect dialect);
bool verdict_record_failure(const Device *device, uint64_t identity, Dialect dialect,
                            anneal_error *error);
bool verdicts_forget(const Device *device, anneal_error *error);
