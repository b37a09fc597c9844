/* Estimates of time on a Mac, fitted to other people's published measurements. They rank plans;
 * whatever shows them must call them estimates. */
#pragma once

#include "device/device.h"

/* One dispatch. All sizes are of fp16 data. */
typedef struct DispatchWork {
    double flops;          /* of matmul and conv */
    double constant_bytes; /* baked weights */
    double input_bytes, output_bytes;
    double packed_bytes;      /* the part of the input that is sliced out of a shared port */
    double spilled_bytes;     /* intermediates, each over cost_on_chip_bytes */
    double elementwise_bytes; /* results of every op but matmul, conv, reshape and const */
} DispatchWork;

/* Work on the Mac's own cores. */
typedef struct HostWork {
    double flops;        /* of fp32 matrix products */
    double stream_bytes; /* read and written by every other loop, conversions included */
} HostWork;

double cost_on_chip_bytes(Chip chip);
double cost_dispatch_ms(Chip chip, const DispatchWork *work);
double cost_host_ms(Chip chip, const HostWork *work);
