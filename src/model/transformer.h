/* Llama and Qwen, as a graph. */
#pragma once

#include "graph/graph.h"
#include "model/model.h"

typedef struct Sequences {
    size_t batch, length;
    bool packed; /* several rows may share a sequence */
} Sequences;

/* Adds the forward pass, which ends with the loss. `separate_softmax` gives each tile of the
 * classifier a softmax node, so that a plan can place it. */
void transformer_loss(Graph *g, const Model *model, Sequences sequences, bool separate_softmax);
