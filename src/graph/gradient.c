/* Reverse-mode differentiation: each op's rule, from the loss back. */
#include "graph/graph.h"

/* Both are indexed by the forward pass's values. */
typedef struct Backward {
    Value **gradient;
    Value **recomputed;
} Backward;

static Node with_recomputed_inputs(const Backward *b, Node node) {
    for (size_t i = 0; i < MAX_INPUTS; i++)
        if (node.input[i] && b->recomputed[node.input[i]->index])
            node.input[i] = b->recomputed[node.input[i]->index];
    return node;
}

/* Repeats the scope that ends with node `last`, but for that node, which adds to the residual
 * stream. Plans drop the repeats that nothing reads. */
static void recompute_scope(Graph *g, const Backward *b, size_t last) {
    size_t first = last;
    while (first > 0 && scope_equal(g->nodes[first - 1]->scope, g->nodes[last]->scope))
        first--;
    for (size_t i = first; i < last; i++)
        b->recomputed[g->nodes[i]->output[0]->index] =
            graph_apply(g, with_recomputed_inputs(b, *g->nodes[i]));
}

static void apply_rule(Graph *g, const Backward *b, const Node *node) {
    Value *dx[MAX_INPUTS] = {0};
    for (size_t i = 0; i < MAX_INPUTS; i++)
        dx[i] = node->input[i] ? b->gradient[node->input[i]->index] : NULL;
    Node reading = with_recomputed_inputs(b, *node);
    ops[node->op].gradient(g, &reading, b->gradient[node->output[0]->index], dx);
    for (size_t i = 0; i < MAX_INPUTS; i++)
        if (node->input[i] && node->input[i]->needs_gradient)
            b->gradient[node->input[i]->index] = dx[i];
}

void graph_differentiate(Graph *g, bool recompute) {
    Backward b = {ARENA_NEW(&g->arena, Value *, g->value_count),
                  ARENA_NEW(&g->arena, Value *, g->value_count)};
    if (g->error.code == ANNEAL_OK && (!b.gradient || !b.recomputed))
        fail_memory(&g->error, "building the graph");
    for (size_t i = g->node_count; b.gradient && b.recomputed && !g->error.code && i-- > 0;) {
        const Node *node = g->nodes[i];
        Scope scope = {node->scope.part, node->scope.index, true};
        bool entering = !scope_equal(scope, g->scope);
        g->scope = scope;
        if (recompute && entering && (scope.part == PART_ATTENTION || scope.part == PART_FFN))
            recompute_scope(g, &b, i);
        if (!g->error.code && node->output[0]->needs_gradient && ops[node->op].gradient)
            apply_rule(g, &b, node);
    }
}
