/* What the files of a pass share. */
#pragma once

#include "base/lane.h"
#include "engine/engine.h"
#include "pass/pass.h"

/* A kernel is one direction of one part, in every layer. */
enum { KERNEL_COUNT = 2 * PART_COUNT };

static inline size_t kernel_of(Scope scope) {
    return 2 * (size_t)scope.part + scope.backward;
}

/* "attention forward" */
const char *kernel_name(Scope scope);

/* Everything that decides a plan and that can change while a pass lives. */
typedef struct Choices {
    bool fast;
    size_t engine_dw_layers; /* the classifier counts as the layer after the last */
    size_t baked_layers;     /* whose frozen weights are constants */
    bool int8;
    Dialect dialect[KERNEL_COUNT];
    bool on_host[KERNEL_COUNT];
    bool overflowed[PART_COUNT][MAX_LAYERS]; /* on the host, since fp16 cannot hold its values */
} Choices;

/* A frame, and the background's work on it. */
typedef struct Slate {
    Frame frame;
    Pool *background_pool;
    uint64_t ticket;
    bool forward_done; /* for the batch that the frame holds, with the present weights */
} Slate;

struct Pass {
    Runtime *runtime;
    const Model *model;
    PassOptions options;
    Choices choices;

    Graph graph;
    Value *angles;
    bool layers_only; /* the next forward pass stops after them */
    Plan plan;
    Engine engine;
    anneal_cost cost;

    bool ready;
    uint64_t *trusted; /* programs that passed the self-test, if baked then with earlier weights */
    size_t trusted_count;
    Slate slates[MAX_FRAMES];
    size_t next_slate;
    Lane *engine_lane, *background;
    Pool *background_pool;
    PassTimes times;
    Arena arena;
};

/* Makes the plan again from the choices; the pass then needs preparing. */
bool pass_replan(Pass *pass, anneal_error *error);

/* Bakes as many layers as the compiles that are left allow. */
void pass_choose_baked_layers(Pass *pass);

/* The first dispatch from `index` on whose program no earlier one has; NULL if there is none. */
Dispatch *pass_next_program(const Pass *pass, size_t *index);

/* In share.c; it ends with a plan. */
bool pass_share_weight_gradients(Pass *pass, anneal_error *error);

/* In cost.c. */
bool pass_count_cost(Pass *pass);

/* Adds the kernel, the chip, the OS and where to turn to an engine's error. Returns false. */
bool pass_explain(const Pass *pass, Scope scope, anneal_error *error);

/* Two batches are in flight: one's forward pass beside another's backward pass. */
static inline bool pass_overlaps(const Pass *pass) {
    return pass->choices.fast && pass->engine.frame_count > 1;
}
