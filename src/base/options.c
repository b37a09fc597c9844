#include "base/options.h"

#include <stdio.h>
#include <string.h>

bool options_take(void *options, const void *given, anneal_error *error) {
    if (!given)
        return true;
    size_t known = *(size_t *)options, size = *(const size_t *)given;
    if (size < sizeof size || size > 4096)
        return fail_option(error, "an options struct has no valid size: start it from its "
                                  "ANNEAL_..._OPTIONS macro");
    if (size > known)
        return fail_option(error, "the options come from a later release of anneal than this one");
    memcpy((char *)options + sizeof size, (const char *)given + sizeof size, size - sizeof size);
    return true;
}

bool options_choose(size_t *choice, const char *option, const char *given,
                    const char *const names[], size_t count, anneal_error *error) {
    char list[256] = "";
    for (size_t i = 0; i < count; i++) {
        if (!given || strcmp(given, names[i]) == 0) {
            *choice = i;
            return true;
        }
        size_t used = strlen(list);
        const char *separator = i == 0 ? "" : i + 1 < count ? ", " : " or ";
        snprintf(list + used, sizeof list - used, "%s%s", separator, names[i]);
    }
    return fail_option(error, "%s must be %s, not '%s'", option, list, given);
}
