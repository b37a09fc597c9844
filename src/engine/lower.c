/* A program's edge: its ports, and the values in them. */
#include "engine/lower.h"

#include "device/rules.h"

static Piece piece_of(const Value *value, size_t group) {
    Shape shape = value->shape;
    if (value->kind == VALUE_STARTS)
        return (Piece){value, group, padded_length(shape.cols) * group, padded_size(shape.cols),
                       0,     0};
    return (Piece){value, 0, padded_length(shape.rows), padded_length(shape.cols), 0, 0};
}

static Dims dims_of(Piece piece) {
    return DIMS(1, piece.rows, 1, piece.cols);
}

void lower_define(Lowering *l, const Value *value, Tensor tensor) {
    l->bound[l->bound_count++] = (Bound){value, tensor};
}

/* Slices on the channel axis are exact on every chip; those on the width axis are not. */
static Tensor take_input(Lowering *l, Piece piece) {
    Lowered *lowered = l->lowered;
    if (!l->packed) {
        piece.port = lowered->input_count;
        lowered->inputs[lowered->input_count++] = piece;
        return mil_input(l->mil, DTYPE_F16, dims_of(piece));
    }
    const Piece *placed = lowered->inputs;
    while (placed->value != piece.value)
        placed++;
    size_t width = l->packed->dims.size[3];
    return mil_slice(l->mil, *l->packed, 1, placed->offset / width,
                     piece.rows * piece.cols / width);
}

static Tensor find_or_take(Lowering *l, Piece piece) {
    const Bound *bound = l->bound;
    while (bound < l->bound + l->bound_count && bound->value != piece.value)
        bound++;
    if (bound == l->bound + l->bound_count)
        lower_define(l, piece.value, take_input(l, piece));
    return mil_reshape(l->mil, bound->tensor, dims_of(piece));
}

Tensor lower_value(Lowering *l, const Value *value) {
    return find_or_take(l, piece_of(value, 0));
}

Tensor lower_mask_input(Lowering *l, const Value *starts, size_t group) {
    return find_or_take(l, piece_of(starts, group));
}

/* Lays the pieces end to end in one port, and returns its shape. A row for each channel of an
 * activation needs the fewest reshapes; failing that, the next width that suits every piece. */
static Dims pack(Piece *pieces, size_t count, size_t tokens, Chip chip) {
    size_t total = 0, common = 0;
    for (Piece *piece = pieces; piece < pieces + count; piece++) {
        piece->port = 0;
        piece->offset = total;
        total += piece->rows * piece->cols;
        for (size_t rest = piece->rows * piece->cols; rest;) { /* Euclid */
            size_t next = common % rest;
            common = rest;
            rest = next;
        }
    }
    size_t width = tokens;
    if (common % width || total / width > MAX_CHANNELS) {
        width = max_size(width, round_up(divide_up(total, MAX_CHANNELS), PADDING));
        while (width < common && common % width && width <= chip_max_extent(chip))
            width += PADDING;
        width = min_size(width, common);
    }
    return DIMS(1, total / width, 1, width);
}

static size_t step_tokens(const PlanStep *step) {
    return padded_length(step->nodes[0]->output[0]->kind == VALUE_COMPUTED
                             ? step->nodes[0]->output[0]->shape.cols
                             : step->nodes[0]->input[0]->shape.cols);
}

static bool add_outputs(Lowering *l, const PlanStep *step) {
    Lowered *lowered = l->lowered;
    Tensor *parts = ARENA_NEW(&l->mil->arena, Tensor, step->write_count);
    if (!parts)
        return false;
    lowered->output_count = step->write_count;
    for (size_t i = 0; i < step->write_count; i++) {
        lowered->outputs[i] = piece_of(step->writes[i], 0);
        lowered->outputs[i].port = i;
        parts[i] = lower_value(l, step->writes[i]);
        if (!l->packed)
            mil_output(l->mil, parts[i]);
    }
    if (!l->packed)
        return true;
    size_t width =
        pack(lowered->outputs, step->write_count, step_tokens(step), l->style.chip).size[3];
    for (size_t i = 0; i < step->write_count; i++)
        parts[i] =
            mil_reshape(l->mil, parts[i], DIMS(1, dims_count(parts[i].dims) / width, 1, width));
    mil_output(l->mil, mil_concat(l->mil, parts, step->write_count));
    return true;
}

static bool lower_nodes(Lowering *l, const PlanStep *step) {
    l->bound_count = 0;
    for (size_t i = 0; i < step->node_count; i++)
        lower_node(l, step->nodes[i]);
    return add_outputs(l, step);
}

bool lower_step(Lowered *lowered, const PlanStep *step, Style style, anneal_error *error) {
    *lowered = (Lowered){0};
    Mil *mil = &lowered->mil;
    lowered->inputs = ARENA_NEW(&mil->arena, Piece, step->read_count);
    lowered->outputs = ARENA_NEW(&mil->arena, Piece, step->write_count);
    Bound *bound = ARENA_NEW(&mil->arena, Bound, step->read_count + step->node_count * MAX_OUTPUTS);
    Lowering l = {mil, lowered, style, step->scope, .bound = bound};
    bool ok = lowered->inputs && lowered->outputs && bound && lower_nodes(&l, step);
    if (ok && style.portable) { /* that showed which values are inputs; now pack them */
        *mil = (Mil){.arena = mil->arena, .failed = mil->failed};
        Tensor packed =
            mil_input(mil, DTYPE_F16,
                      pack(lowered->inputs, lowered->input_count, step_tokens(step), style.chip));
        l.packed = &packed;
        ok = lower_nodes(&l, step);
    }
    mil->failed |= !ok;
    return mil_check(mil, style.chip, error);
}
