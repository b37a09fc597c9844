#pragma once

#include "anneal/model.h"
#include "model/model.h"

struct anneal_model {
    Model *model;
};
