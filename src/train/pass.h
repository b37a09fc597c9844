/* A model's forward and backward pass, planned for one shape on one device. */
#pragma once

#include "device/device.h"
#include "formats/batch.h"
#include "model/model.h"

typedef struct Pass Pass;
typedef struct Runtime Runtime; /* a device's threads, engine and compiled programs */

typedef enum WeightGradients {
    WEIGHT_GRADIENTS_AUTO,
    WEIGHT_GRADIENTS_HOST,
    WEIGHT_GRADIENTS_ENGINE
} WeightGradients;

typedef struct PassOptions {
    size_t batch, length;
    bool packed;         /* Batch.starts may be other than 0 */
    bool training;       /* of the parameters marked trainable */
    size_t accumulation; /* steps in an update, over which costs spread its share */
    WeightGradients weight_gradients;
    bool static_pipeline, engine_extras;
    bool recompute; /* keep only each half-layer's input, and run it again going backward */
    /* Train only these rows of the classifier, in ascending order; NULL for all. Borrowed. */
    const int32_t *compact_vocabulary;
    size_t compact_count;
} PassOptions;

/* Plans, but compiles and allocates nothing and reads no weight. Borrows both handles. */
Pass *pass_create(Runtime *runtime, const Model *model, const PassOptions *options,
                  anneal_error *error);
void pass_free(Pass *pass);

/* Steps that do the same work, such as one program in every layer. */
typedef struct KernelCost {
    const char *name;           /* "attention forward", "ffn backward", "rmsnorm" */
    const char *place;          /* "engine", "host" or "background" */
    const char *ops;            /* "linear, rope, attention" */
    size_t count;               /* in a step */
    double flops, estimated_ms; /* of them all; the estimate is for a Mac */
} KernelCost;

/* Of one step, with its share of restaging and of the update. */
typedef struct PassCost {
    const char *profile; /* "portable" or "fast"; NULL without an engine */
    size_t programs, dispatches;
    double engine_flops, host_flops; /* as done, with padding and recomputation */
    double model_flops;              /* what the mathematics needs; the basis of TFLOPS */
    double host_bytes;               /* surface bytes that the host writes or reads */
    double memory_bytes; /* activations, surfaces and programs; not parameters or optimizer */
    double estimated_ms; /* on a Mac with the device's chip */
    const KernelCost *kernels;
    size_t kernel_count;
} PassCost;

/* Owned by the pass. pass_prepare changes it if it has to step down. */
const PassCost *pass_cost(const Pass *pass);

/* Writes each program as DIRECTORY/NAME/model.mil, beside its weights folder. Where the plan
 * bakes weights, they must be in memory. */
bool pass_bakes_weights(const Pass *pass);
bool pass_emit(const Pass *pass, const char *directory, anneal_error *error);

/* With the weights in memory, and gradients allocated if training: compiles, compares each
 * program with the host, steps down with a warning where one fails, and allocates the rest. */
bool pass_prepare(Pass *pass, anneal_error *error);

typedef struct Step {
    const Batch *batch;
    /* The batch of the next call, if no update comes first; else NULL. Its forward pass may
     * overlap this backward pass, so it must stay as it is until that call returns. */
    const Batch *next;
    bool accumulate; /* add to the gradients; otherwise replace them */
    bool last;       /* an update follows, so report each gradient as it becomes final */
    /* What the engine's fp16 sees; gradients come back unscaled. With `normalize`, each program's
     * incoming gradient is first brought to a peak between 0.5 and 1; without, `loss_scale`
     * multiplies the gradient of the batch's mean loss. */
    float loss_scale;
    bool normalize;
} Step;

typedef struct StepResult {
    double loss_sum; /* over the targets; the gradients are those of this sum */
    size_t targets;
    /* The largest magnitude that a backward program took or gave; 0 if none ran on the engine.
     * Infinity means that one overflowed, and that the gradients are spoilt. */
    float peak;
} StepResult;

/* May leave weight gradients in the background. After a failure only pass_free is allowed; the
 * weights are untouched. */
bool pass_step(Pass *pass, const Step *step, StepResult *result, anneal_error *error);

/* Returns when every gradient is complete. */
void pass_wait(Pass *pass);

/* In a `last` step, called on the caller's thread once for each trainable parameter, in an order
 * that depends only on the plan, as soon as its gradient is final, and at the latest in pass_wait.
 */
void pass_watch_gradients(Pass *pass, void (*ready)(void *context, Parameter *parameter),
                          void *context);

/* Call after changing the weights. They are restaged, or baked again, before their next use;
 * that use fails with ANNEAL_COMPILE_LIMIT, having changed nothing, if the budget is spent. */
void pass_weights_changed(Pass *pass);

/* The forward pass alone, on any pass, but not between a step and its `next`. `logits` is NULL,
 * or receives [tokens, vocabulary]. */
bool pass_evaluate(Pass *pass, const Batch *batch, StepResult *result, float *logits,
                   anneal_error *error);

/* Totals since pass_create, in wall time on the caller's thread. */
typedef struct PassTimes {
    double compile_ms;   /* and self-test */
    double engine_ms;    /* waiting for dispatches */
    double transfer_ms;  /* into and out of surfaces, restaging included */
    double product_ms;   /* matrix products on the host */
    double attention_ms; /* on the host */
    double other_ms;     /* the host's other kernels */
    double waiting_ms;   /* for the background lane */
    uint64_t compiles;
    uint64_t dispatches, host_bytes; /* these leave out the self-test */
} PassTimes;

PassTimes pass_times(const Pass *pass);
