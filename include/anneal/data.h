/* Tokenizers and data sets. */
#ifndef ANNEAL_DATA_H
#define ANNEAL_DATA_H

#include "core.h"

#endif
