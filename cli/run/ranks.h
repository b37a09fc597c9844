/* The processes that mpirun started. Without it, there is one. */
#pragma once

#include "output.h"

extern anneal_group ranks;

bool ranks_join(anneal_error *error);

/* Whether any rank says so. Every rank must ask at the same point. */
bool any_rank(bool says);

/* A failure ends the other ranks too. */
void ranks_leave(int status);
