#include "read.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const unsigned char *data, size_t size) {
    read_as(getenv("ANNEAL_FUZZED_FILE"), data, size);
    return 0;
}
