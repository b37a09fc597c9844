/* Times a chain of convolutions. */
#pragma once

#include "anneal/diagnose.h"
#include "device/device.h"

bool chain_time(Device *device, const anneal_chain_options *options, double *ms,
                anneal_error *error);
