#include "device/cost.h"
double cost_on_chip_bytes(Chip chip) {
    return chip >= CHIP_M5 ? 4.72e6 : 2e6;
}
