/* The temporary folder from which the system's compiler reads a program. Identical programs share
 * one, across processes too, so each user holds a lock on it and the last one removes it. */
#pragma once

#include "device/device.h"

typedef struct Folder Folder;

Folder *folder_create(const char *path, const ProgramSource *source, anneal_error *error);
void folder_release(Folder *folder); /* accepts NULL */
