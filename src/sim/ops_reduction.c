/* Softmax, and ops that fold an axis away. */
#include "sim/ops.h"

#include "kernels/kernels.h"

#include <math.h>

enum { TASK_LINES = 64 };

typedef float Fold(Chip chip, const float *x, size_t step, size_t length);

/* Lines along the middle axis of [outer, length, inner]. */
typedef struct Lines {
    Machine *machine;
    float *x, *y;
    size_t count, length, inner;
    Fold *fold; /* NULL for softmax */
} Lines;

static float fold_max(Chip chip, const float *x, size_t step, size_t length) {
    (void)chip;
    float most = x[0];
    for (size_t i = 1; i < length; i++)
        most = x[i * step] > most ? x[i * step] : most;
    return most;
}

/* Reports differ on the accumulator, so it is taken to be fp16. */
static float fold_sum(Chip chip, const float *x, size_t step, size_t length) {
    float sum = 0;
    for (size_t i = 0; i < length; i++)
        if (x[i * step] != 0)
            sum = round_half(sum + x[i * step], chip == CHIP_M2 || chip == CHIP_M5);
    return sum;
}

static float fold_mean(Chip chip, const float *x, size_t step, size_t length) {
    return fold_sum(chip, x, step, length) / (float)length;
}

static float fold_log_sum_exp(Chip chip, const float *x, size_t step, size_t length) {
    (void)chip;
    float sum = 0;
    for (size_t i = 0; i < length; i++)
        sum += expf(x[i * step]);
    return sum > F16_MAX ? 0 : logf(sum);
}

static void softmax_line(Machine *m, float *x, size_t step, size_t length, float *terms) {
    float most = fold_max(m->chip, x, step, length), sum = 0;
    for (size_t i = 0; i < length; i++) {
        float below = x[i * step] == most ? 0 : x[i * step] - most; /* inf - inf is 0 */
        sum += terms[i] = below > -30 ? expf(below) : 0;
    }
    for (size_t i = 0; i < length; i++)
        terms[i] /= sum;
    settle(m, terms, length);
    for (size_t i = 0; i < length; i++)
        x[i * step] = terms[i];
}

static void run_lines(void *context, size_t task, void *scratch) {
    const Lines *l = context;
    for (size_t line = task * TASK_LINES; line < min_size((task + 1) * TASK_LINES, l->count);
         line++) {
        float *x = l->x + line / l->inner * l->length * l->inner + line % l->inner;
        if (l->fold)
            l->y[line] = l->fold(l->machine->chip, x, l->inner, l->length);
        else
            softmax_line(l->machine, x, l->inner, l->length, scratch);
    }
}

void softmax_in_place(Machine *m, float *values, size_t outer, size_t length, size_t inner) {
    Lines lines = {m, values, NULL, outer * inner, length, inner, NULL};
    pool_run(m->pool, divide_up(lines.count, TASK_LINES), run_lines, &lines);
}

static bool check_softmax(Check *c) {
    const MilType *x = &c->result;
    if (!check_axis(c, x, scalar_of(c->o, "axis")))
        return false;
    size_t axis = axis_of(x, scalar_of(c->o, "axis")), length = x->extent[axis];
    return !enforces(c->machine, RULE_SOFTMAX_AXIS) || axis + 3 != x->rank ||
           !(length & (length - 1)) ||
           breaks(c, RULE_SOFTMAX_AXIS, "softmax runs over %zu channels", length);
}

static void run_softmax(Machine *m, const Operation *o) {
    const MilType *shape = &result_of(o)->type;
    size_t axis = axis_of(shape, scalar_of(o, "axis"));
    memcpy(result_of(o)->data, operand(o, "x")->data, element_count(shape) * sizeof(float));
    softmax_in_place(m, result_of(o)->data, extent_product(shape, 0, axis), shape->extent[axis],
                     extent_product(shape, axis + 1, shape->rank));
}

static bool check_reduce(Check *c) {
    const Variable *axes = operand(c->o, "axes");
    MilType x = c->result;
    size_t first = axis_of(&x, axes->data[0]), count = axes->type.extent[0];
    for (size_t i = 0; i < count; i++) {
        if (!check_axis(c, &x, axes->data[i]))
            return false;
        if (axis_of(&x, axes->data[i]) != first + i)
            return invalid(c, "the simulator reduces only neighbouring axes, in order");
    }
    c->result = (MilType){.element = FP16};
    for (size_t axis = 0; axis < x.rank; axis++) {
        bool folded = axis >= first && axis < first + count;
        if (!folded || scalar_of(c->o, "keep_dims") != 0)
            c->result.extent[c->result.rank++] = folded ? 1 : x.extent[axis];
    }
    return true;
}

static void reduce(Machine *m, const Operation *o, Fold *fold) {
    const Variable *x = operand(o, "x"), *axes = operand(o, "axes"), *y = result_of(o);
    size_t first = axis_of(&x->type, axes->data[0]), end = first + axes->type.extent[0];
    Lines lines = {m,
                   x->data,
                   y->data,
                   element_count(&y->type),
                   extent_product(&x->type, first, end),
                   extent_product(&x->type, end, x->type.rank),
                   fold};
    pool_run(m->pool, divide_up(lines.count, TASK_LINES), run_lines, &lines);
    settle(m, y->data, lines.count);
}

static void run_sum(Machine *m, const Operation *o) {
    reduce(m, o, fold_sum);
}

static void run_mean(Machine *m, const Operation *o) {
    reduce(m, o, fold_mean);
}

static void run_max(Machine *m, const Operation *o) {
    reduce(m, o, fold_max);
}

static void run_log_sum_exp(Machine *m, const Operation *o) {
    reduce(m, o, fold_log_sum_exp);
}

#define REDUCTION(name)                                                                            \
    { "reduce_" #name, "x:h axes:v keep_dims:b", check_reduce, .run = run_##name }

const SimOp reduction_ops[] = {
    {"softmax", "x:h axis:i", check_softmax, .run = run_softmax},
    REDUCTION(sum),
    REDUCTION(mean),
    REDUCTION(max),
    REDUCTION(log_sum_exp),
    {0},
};
