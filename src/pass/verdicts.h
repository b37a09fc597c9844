/* Remembers, for each chip and OS build, which programs failed the self-test. A failed compile
 * stalls the system's compiler, so it should happen only once. Passes are never remembered. */
#pragma once

#include "engine/mil_text.h"

bool verdict_is_failure(const Device *device, uint64_t identity, Dialect dialect);
bool verdict_record_failure(const Device *device, uint64_t identity, Dialect dialect,
                            anneal_error *error);
bool verdicts_forget(const Device *device, anneal_error *error);

/* Whether anything is kept for this device. */
bool remembers(const Device *device);

/* Which of several ways, numbered under 256, was timed as the fastest for a job. */
bool measured_choice(const Device *device, uint64_t job, size_t *choice);
bool record_choice(const Device *device, uint64_t job, size_t choice, anneal_error *error);
