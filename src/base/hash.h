#pragma once

#include "base/common.h"

/* XXH3, whose values are fixed for good, so they may be stored. Chain calls through `seed`. */
uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed);
