/* Checking and timing a machine. */
#ifndef ANNEAL_DIAGNOSE_H
#define ANNEAL_DIAGNOSE_H

#include "core.h"

#endif
