/* Compiles and runs programs on plain memory. The simulated device and the tests' stand-in for
 * Apple's libraries are both built on it. */
#pragma once

#include "sim/ops.h"
#include "sim/sim.h"

typedef struct Simulator {
    Machine machine;
    float *workspace;
    size_t workspace_size;
    DeviceCounts counts;
} Simulator;

typedef struct SimProgram {
    Program program;
    Syntax syntax;
    size_t values_size, spare_size; /* floats */
} SimProgram;

typedef struct Memory {
    void *data;
    size_t size;
} Memory;

/* Free it even after a failure. */
bool simulator_start(Simulator *simulator, const SimOptions *options, anneal_error *error);
void simulator_free(Simulator *simulator);

SimProgram *simulator_compile(const Simulator *simulator, const ProgramSource *source,
                              anneal_error *error);
void sim_program_free(SimProgram *program); /* accepts NULL */

/* `ports` has the inputs, then the outputs, each in the program's order. A failure leaves the
 * outputs untouched. One call at a time. */
bool simulator_run(Simulator *simulator, SimProgram *program, const Memory ports[],
                   anneal_error *error);
