/* Brings a model's values into memory. */
#include "model/model.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/random.h"
#include "kernels/kernels.h"

bool weight_attach(Weight *w, const SafeTensor *t, const char *file, anneal_error *error) {
    const Parameter *p = &w->parameter;
    size_t rows = axis_length(w->transposed ? p->shape.cols : p->shape.rows),
           cols = shape_count(p->shape) / rows;
    if (t->foreign_type)
        return fail(error, "%s: %s is %.20s, but must be F32, F16 or BF16", file, t->name,
                    t->foreign_type);
    if (t->rank != (p->is_vector ? 1 : 2) || t->shape[0] != rows ||
        (!p->is_vector && t->shape[1] != cols))
        return fail(error, "%s: %s is %zu x %zu, but the config makes it %zu x %zu", file, t->name,
                    t->shape[0], max_size(t->shape[1], 1), rows, cols);
    w->stored = t;
    w->file = file;
    return true;
}

static bool is_reordered(const Weight *w) {
    return w->transposed || w->row_order || w->column_order;
}

/* Of the values in memory. Only an adapter's base, which never trains, is narrowed. */
static DType dtype_held(const Model *model, const Weight *w) {
    const Parameter *p = &w->parameter;
    if (w->owned_bytes)
        return p->dtype;
    if (p->trainable || p->is_vector || w->is_adapter)
        return DTYPE_F32;
    DType stored = w->stored ? w->stored->dtype : DTYPE_F32;
    bool narrow = model->lora_rank && stored == DTYPE_F32 && (model->narrow_base || !w->stored);
    return narrow ? DTYPE_BF16 : stored;
}

double model_weight_bytes(const Model *model) {
    double bytes = 0;
    for (size_t i = 0; i < model->weight_count; i++)
        bytes += (double)(shape_count(model->weights[i]->parameter.shape) *
                          dtype_size(dtype_held(model, model->weights[i])));
    return bytes;
}

enum { PIECE = 4096 };

void weight_read(const Weight *w, const void *stored, float *values, size_t first, size_t count) {
    size_t size = dtype_size(w->stored->dtype), rows = axis_length(w->parameter.shape.rows),
           cols = axis_length(w->parameter.shape.cols);
    float aligned[PIECE];
    for (size_t done = 0; done < count; done += PIECE) {
        size_t part = min_size(count - done, PIECE);
        if (!is_reordered(w))
            memcpy(aligned, (const char *)stored + (first + done) * size, part * size);
        for (size_t i = 0; is_reordered(w) && i < part; i++) {
            size_t row = (first + done + i) / cols, col = (first + done + i) % cols;
            row = w->row_order ? w->row_order[row] : row;
            col = w->column_order ? w->column_order[col] : col;
            memcpy((char *)aligned + i * size,
                   (const char *)stored +
                       (w->transposed ? col * rows + row : row * cols + col) * size,
                   size);
        }
        kernels()->widen(values + done, aligned, w->stored->dtype, part, 1);
    }
}

static void fill(const Weight *w, uint64_t seed) {
    const Parameter *p = &w->parameter;
    Random random = random_stream(seed, hash_bytes(p->name, strlen(p->name), 0));
    float piece[PIECE];
    for (size_t at = 0, count = shape_count(p->shape); at < count; at += PIECE) {
        size_t part = min_size(count - at, PIECE);
        float *values = p->dtype == DTYPE_F32 ? (float *)p->data + at : piece;
        if (w->stored)
            weight_read(w, w->stored->data, values, at, part);
        for (size_t i = 0; !w->stored && i < part; i++)
            values[i] = w->start + w->deviation * random_normal(&random);
        for (size_t i = 0; p->dtype != DTYPE_F32 && i < part; i++)
            ((uint16_t *)p->data)[at + i] =
                p->dtype == DTYPE_F16 ? f16_from_float(values[i]) : bf16_from_float(values[i]);
    }
    if (w->stored)
        file_drop_pages(w->stored->data, w->stored->size);
}

static bool load_weight(const Model *model, Weight *w, anneal_error *error) {
    Parameter *p = &w->parameter;
    size_t count = shape_count(p->shape);
    DType dtype = dtype_held(model, w);
    bool in_place = w->stored && !p->trainable && !w->is_adapter && !is_reordered(w) &&
                    w->stored->dtype == dtype &&
                    (uintptr_t)w->stored->data % dtype_size(dtype) == 0;
    if (!w->owned_bytes) {
        /* A narrow copy of a model without an adapter could not be trained later. */
        p->dtype = in_place || model->lora_rank ? dtype : DTYPE_F32;
        p->data = in_place ? (void *)w->stored->data : memory_reserve(count * dtype_size(p->dtype));
        if (!p->data)
            return fail_with(error, ANNEAL_NO_MEMORY, "out of memory loading %s", p->name);
        w->owned_bytes = in_place ? 0 : count * dtype_size(p->dtype);
        if (!in_place)
            fill(w, model->seed);
    }
    return isfinite(kernels()->peak(p->data, p->dtype, count)) ||
           fail(error, "%s: %s holds NaN or infinity", w->file ? w->file : "the model", p->name);
}

bool model_load_weights(Model *model, anneal_error *error) {
    for (size_t i = 0; i < model->weight_count; i++)
        if (!load_weight(model, model->weights[i], error))
            return false;
    return true;
}

uint64_t model_hash(const Model *model, bool trainable) {
    uint64_t hash = 0;
    for (size_t i = 0; i < model->weight_count; i++) {
        const Parameter *p = &model->weights[i]->parameter;
        if (p->trainable == trainable)
            hash = hash_bytes(p->data, shape_count(p->shape) * dtype_size(p->dtype), hash);
    }
    return hash;
}
