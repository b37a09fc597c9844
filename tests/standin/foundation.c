#include "core.h"

Id NSTemporaryDirectory(void) {
    return text_borrowed("%s", temporary_folder());
}
