/* A command-line process may get no GPU unless this is loaded first. */
#include "core.h"

__attribute__((constructor)) static void announce(void) {
    static Class class = {.name = "CoreGraphics"}, metaclass;
    class_register(&class, &metaclass);
}
