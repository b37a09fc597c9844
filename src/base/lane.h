/* A thread that runs jobs in the order in which one other thread submits them. */
#pragma once

#include "base/error.h"

typedef struct Lane Lane;
typedef void LaneJob(void *context, const void *item);

/* Submitting waits while `capacity` jobs are unfinished. */
Lane *lane_create(size_t capacity, anneal_error *error);
void lane_free(Lane *lane); /* finishes its jobs first; accepts NULL */

/* Returns the job's ticket. Tickets count from 1. */
uint64_t lane_submit(Lane *lane, LaneJob *job, void *context, const void *item);

/* Returns when that job and all before it are done. Accepts a NULL lane. */
void lane_wait(Lane *lane, uint64_t ticket);
