#include "graph/graph.h"

void graph_free(Graph *g) {
    arena_free(&g->arena);
    *g = (Graph){0};
}

bool graph_check(const Graph *g, anneal_error *error) {
    return g->error.code == ANNEAL_OK || fail_with(error, g->error.code, "%s", g->error.message);
}

static void *checked(Graph *g, void *allocation) {
    if (!allocation && g->error.code == ANNEAL_OK)
        fail_memory(&g->error, "building the graph");
    return g->error.code == ANNEAL_OK ? allocation : NULL;
}

Value *graph_value(Graph *g, Value value) {
    Value *kept = checked(g, ARENA_NEW(&g->arena, Value, 1));
    Value **grown = checked(g, arena_grow(&g->arena, g->values, g->value_count, sizeof *grown));
    if (!kept || !grown)
        return NULL;
    value.index = g->value_count++;
    *kept = value;
    g->values = grown;
    return grown[value.index] = kept;
}

Value *graph_parameter(Graph *g, Parameter *p) {
    return graph_value(
        g, (Value){VALUE_PARAMETER, p->shape, .parameter = p, .needs_gradient = p->trainable});
}

Value *graph_rows(Graph *g, Parameter *parameter, size_t first_row, size_t rows) {
    Value *value = graph_parameter(g, parameter);
    if (value) {
        value->shape.rows = flat_axis(rows);
        value->first_row = first_row;
    }
    return value;
}

Value *graph_constant(Graph *g, Shape shape) {
    float *data = checked(g, ARENA_NEW(&g->arena, float, shape_count(shape)));
    return graph_value(g, (Value){VALUE_CONSTANT, shape, .constant = data});
}

Node *graph_add(Graph *g, Node given) {
    Node *node = checked(g, ARENA_NEW(&g->arena, Node, 1));
    Node **grown = checked(g, arena_grow(&g->arena, g->nodes, g->node_count, sizeof *grown));
    if (!node || !grown)
        return NULL;
    *node = given;
    node->scope = g->scope;
    Shape shapes[MAX_OUTPUTS];
    size_t outputs = ops[node->op].shape(node, shapes);
    if (outputs == 0)
        fail(&g->error, "the inputs of %s do not fit together", ops[node->op].name);
    Value output = {VALUE_COMPUTED, .producer = node, .is_gradient = node->op == OP_TILE_LOSS_DX};
    for (size_t i = 0; i < MAX_INPUTS; i++) {
        output.needs_gradient |= node->input[i] && node->input[i]->needs_gradient;
        output.is_gradient |= node->input[i] && node->input[i]->is_gradient;
    }
    for (size_t i = 0; i < outputs; i++) {
        output.shape = shapes[i];
        node->output[i] = graph_value(g, output);
    }
    g->nodes = grown;
    grown[g->node_count++] = node;
    return checked(g, node);
}

Value *graph_apply(Graph *g, Node node) {
    Node *added = graph_add(g, node);
    return added ? added->output[0] : NULL;
}

static bool share_rows(const Value *a, const Value *b) {
    return a->parameter == b->parameter &&
           a->first_row < b->first_row + axis_length(b->shape.rows) &&
           b->first_row < a->first_row + axis_length(a->shape.rows);
}

void graph_add_to_gradient(Graph *g, const Value *parameter, Node node) {
    Value *sum = parameter->needs_gradient ? graph_apply(g, node) : NULL;
    if (!sum)
        return;
    sum->kind = VALUE_PARAMETER_GRADIENT;
    sum->shape = parameter->shape;
    sum->parameter = parameter->parameter;
    sum->first_row = parameter->first_row;
    sum->overwrites = true;
    for (size_t i = 0; node.op == OP_EMBED_DW && i < sum->index; i++) /* only tying shares rows */
        if (g->values[i]->kind == VALUE_PARAMETER_GRADIENT && share_rows(g->values[i], sum))
            sum->overwrites = false;
}

double node_flops(const Node *node) {
    return ops[node->op].flops ? ops[node->op].flops(node) : 0;
}
