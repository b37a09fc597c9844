#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Replaces one of make-seeds' files in the current folder, and uses it as anneal would. Returns
 * whether it was accepted, and aborts if it was refused without a message. */
bool read_as(const char *path, const void *data, size_t size);
