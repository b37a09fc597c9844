/* A program that the system has compiled and loaded. Call these inside an autorelease pool. */
#pragma once

#include "apple/folder.h"
#include "apple/ports.h"

typedef struct AppleProgram {
    Program program;
    PortGroup groups[2];
    Id model;
    Folder *folder;
    bool loaded, transient;
    Arena arena;
} AppleProgram;

/* Close it even after a failure. */
bool apple_program_open(AppleProgram *program, const ProgramSource *source,
                        const anneal_listener *listener, anneal_error *error);
void apple_program_close(AppleProgram *program, const Device *device,
                         const anneal_listener *listener);
