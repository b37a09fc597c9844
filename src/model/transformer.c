#include "model/transformer.h"

#include "graph/ops.h"

#include <math.h>

/* The widest product that every chip takes. */
enum { MAX_TILE_ROWS = 16384 };

typedef struct Context {
    Graph *g;
    const Config *c;
    Value *angles, *starts;
    float lora_scale;
} Context;

static Value *project(const Context *in, const Linear *l, Value *x) {
    Graph *g = in->g;
    Value *y = linear(g, graph_parameter(g, l->weight), x);
    if (l->lora_a) {
        Value *low = add_linear(g, in->lora_scale, graph_parameter(g, l->lora_a), x, NULL);
        y = add_linear(g, 1, graph_parameter(g, l->lora_b), low, y);
    }
    return l->bias ? add_bias(g, graph_parameter(g, l->bias), y) : y;
}

static Value *normalise(const Context *in, Parameter *gain, Value *x) {
    return rmsnorm(in->g, graph_parameter(in->g, gain), x, in->c->norm_epsilon);
}

static Value *attention_block(const Context *in, const Layer *w, Value *x) {
    Graph *g = in->g;
    Value *h = normalise(in, w->attention_norm, x);
    Value *q = project(in, &w->linear[QUERY], h);
    Value *k = project(in, &w->linear[KEY], h);
    Value *v = project(in, &w->linear[VALUE], h);
    if (in->c->qk_norm) {
        q = normalise(in, w->query_norm, q);
        k = normalise(in, w->key_norm, k);
    }
    q = rope(g, q, in->angles);
    k = rope(g, k, in->angles);
    h = attention(g, q, k, v, in->starts);
    h = project(in, &w->linear[OUTPUT], h);
    return add(g, in->c->residual_scale, h, x);
}

static Value *ffn_block(const Context *in, const Layer *w, Value *x) {
    Graph *g = in->g;
    Value *h = normalise(in, w->ffn_norm, x);
    Value *gate = project(in, &w->linear[GATE], h);
    Value *up = project(in, &w->linear[UP], h);
    h = swiglu(g, gate, up);
    h = project(in, &w->linear[DOWN], h);
    return add(g, in->c->residual_scale, h, x);
}

/* Attention depends only on distances, so packed rows need not restart their positions. */
static Value *rope_table(Graph *g, const Config *c, Axis tokens) {
    Value *table = graph_constant(g, (Shape){flat_axis(c->head_size), tokens});
    size_t count = axis_length(tokens), pairs = c->head_size / 2;
    for (size_t pair = 0; table && pair < pairs; pair++) {
        double frequency = config_rope_frequency(c, pair);
        for (size_t t = 0; t < count; t++) {
            double angle = frequency * (double)(t % tokens.size);
            table->constant[pair * count + t] = (float)cos(angle);
            table->constant[(pairs + pair) * count + t] = (float)sin(angle);
        }
    }
    return table;
}

/* Tiles are of one size where they can be, so that they share a program. */
static void classify(Graph *g, const Model *model, Value *h, Value *targets, bool with_softmax) {
    size_t vocabulary = model->config.vocabulary;
    size_t rows = round_up(divide_up(vocabulary, divide_up(vocabulary, MAX_TILE_ROWS)), 32);
    Value *tally = NULL;
    for (size_t first = 0; first < vocabulary; first += rows) {
        g->scope = (Scope){PART_CLASSIFIER, first / rows, false};
        Value *tile = graph_rows(g, model->classifier, first, min_size(vocabulary - first, rows));
        Value *logits = linear(g, tile, h);
        Value *probabilities = with_softmax ? softmax(g, logits) : NULL;
        tally = tile_loss(g, logits, probabilities, first, targets, tally);
    }
    g->scope = (Scope){PART_LOSS, 1, false};
    cross_entropy(g, tally, targets);
}

void transformer_loss(Graph *g, const Model *model, Sequences sequences, bool separate_softmax) {
    Shape row = {flat_axis(1), {sequences.batch, sequences.length}};
    Context in = {g, &model->config, rope_table(g, &model->config, row.cols), NULL,
                  model->lora_scale};
    in.starts = sequences.packed ? graph_value(g, (Value){VALUE_STARTS, .shape = row}) : NULL;
    Value *ids = graph_value(g, (Value){VALUE_IDS, .shape = row});
    Value *targets = graph_value(g, (Value){VALUE_TARGETS, .shape = row});

    g->scope = (Scope){PART_EMBEDDING, 0, false};
    Value *x = embed(g, graph_parameter(g, model->embedding), ids);
    for (size_t layer = 0; layer < model->config.layers; layer++) {
        g->scope = (Scope){PART_ATTENTION, layer, false};
        x = attention_block(&in, &model->layers[layer], x);
        g->scope = (Scope){PART_FFN, layer, false};
        x = ffn_block(&in, &model->layers[layer], x);
    }
    g->scope = (Scope){PART_LOSS, 0, false};
    x = normalise(&in, model->final_norm, x);
    classify(g, model, x, targets, separate_softmax);
}
