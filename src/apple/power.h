/* A Mac's energy counters, and its sleep. Neither needs root. */
#pragma once

#include "anneal/machine.h"

/* NULL where there are no counters. */
anneal_meter *meter_open(void);
void meter_read(anneal_meter *meter, anneal_energy *energy);
void meter_close(anneal_meter *meter);

/* Keeps a Mac from idle sleep until the result is released. 0 elsewhere, or if it refuses. */
uint32_t stay_awake(const anneal_listener *listener);
void allow_sleep(uint32_t assertion);
