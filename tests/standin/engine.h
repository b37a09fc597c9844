/* AppleNeuralEngine.framework, computing through the simulator. */
#pragma once

#include "core.h"
#include "sim/interpreter.h"

#define ENGINE_DOMAIN "com.apple.appleneuralengine"

typedef struct ModelState {
    Id descriptor;
    char identifier[40];
    SimProgram *program; /* once compiled */
    bool loaded;
} ModelState;

extern Simulator simulator;

/* Checks the arguments that every call shares, and returns where its NSError goes. */
Id *check_call(Word quality, Id options, Word error);

/* The place of a port among the request's indices. */
size_t request_index(size_t port, size_t count);

Word evaluate(Id self, const Word *arguments);
Word model_attributes(Id self, const Word *arguments);
