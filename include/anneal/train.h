/* Training, evaluating and planning. */
#ifndef ANNEAL_TRAIN_H
#define ANNEAL_TRAIN_H

#include "core.h"

#endif
