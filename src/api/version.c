#include "anneal/core.h"

const char *anneal_version(void) {
    return ANNEAL_VERSION;
}
