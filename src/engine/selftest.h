/* Compares a program with the host, because the engine's worst failures are silent. */
#pragma once

#include "engine/lower.h"

/* Runs both on random inputs, and sets `deviation` to the worst output's relative error. Fails
 * with ANNEAL_ENGINE_FAILED if the program does not run or its answer is wrong. Baked weights are
 * the real ones, and must be in memory. */
bool selftest(Device *device, Pool *pool, const Graph *graph, const PlanStep *step,
              const Lowered *lowered, Program *program, double *deviation, anneal_error *error);

/* The same verdict on any answer. It overwrites `got`. */
bool selftest_compare(float *got, const float *wanted, size_t count, anneal_error *error);
