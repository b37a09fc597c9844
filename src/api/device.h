#pragma once

#include "anneal/device.h"
#include "train/runtime.h"

struct anneal_device {
    Runtime runtime;
};
