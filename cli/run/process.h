/* Signals, and starting over in a new process. */
#pragma once

#include "output.h"

/* From now on a signal asks the run to stop, and a second Ctrl-C or SIGTERM exits at once. */
void catch_signals(void);
bool stop_was_asked(void);

/* What a run hands to the process that continues it. */
typedef struct Handover {
    bool restarted;
    double started; /* by seconds_now, which all processes share */
    bool owes_evaluation;
} Handover;

Handover handover_receive(void);

/* Becomes `anneal train --resume`, with a fresh compile budget. Returns only on failure. */
bool restart(Handover handover, const char *out, double minutes, anneal_error *error);
