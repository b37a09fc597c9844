/* Running your own MIL programs. */
#ifndef ANNEAL_KERNEL_H
#define ANNEAL_KERNEL_H

#include "core.h"

#endif
