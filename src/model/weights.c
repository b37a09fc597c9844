/* Brings a model's values into memory. */
#include "model/model.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/random.h"
#include "kernels/kernels.h"

static bool stays_in_file(const Weight *w) {
    const Parameter *p = &w->parameter;
    return w->stored && !w->owned_bytes && !p->trainable && !p->is_vector &&
           (uintptr_t)w->stored->data % dtype_size(w->stored->dtype) == 0;
}

double model_weight_bytes(const Model *model) {
    double bytes = 0;
    for (size_t i = 0; i < model->weight_count; i++) {
        const Weight *w = model->weights[i];
        bytes += (double)(stays_in_file(w) ? w->stored->size
                                           : shape_count(w->parameter.shape) * sizeof(float));
    }
    return bytes;
}

static void initialise(const Weight *w, float *values, size_t count, uint64_t seed) {
    Random random =
        random_stream(seed, hash_bytes(w->parameter.name, strlen(w->parameter.name), 0));
    for (size_t i = 0; i < count; i++)
        values[i] = w->start + w->deviation * random_normal(&random);
}

static void read_stored(const SafeTensor *stored, float *values, size_t count) {
    float aligned[4096];
    size_t size = dtype_size(stored->dtype);
    for (size_t at = 0; at < count; at += COUNT(aligned)) {
        size_t part = min_size(count - at, COUNT(aligned));
        memcpy(aligned, (const char *)stored->data + at * size, part * size);
        kernels()->widen(values + at, aligned, stored->dtype, part);
    }
    file_drop_pages(stored->data, stored->size);
}

static bool load_weight(Weight *w, uint64_t seed, anneal_error *error) {
    Parameter *p = &w->parameter;
    size_t count = shape_count(p->shape);
    if (stays_in_file(w)) {
        p->data = (void *)w->stored->data;
        p->dtype = w->stored->dtype;
    } else if (!w->owned_bytes) {
        float *values = memory_reserve(count * sizeof *values);
        if (!values)
            return fail_with(error, ANNEAL_NO_MEMORY, "out of memory loading %s", p->name);
        if (w->stored)
            read_stored(w->stored, values, count);
        else
            initialise(w, values, count, seed);
        p->data = values;
        p->dtype = DTYPE_F32;
        w->owned_bytes = count * sizeof *values;
    }
    return isfinite(kernels()->peak(p->data, p->dtype, count)) ||
           fail(error, "%s: %s holds NaN or infinity", w->file ? w->file : "the model", p->name);
}

bool model_load_weights(Model *model, anneal_error *error) {
    for (size_t i = 0; i < model->weight_count; i++)
        if (!load_weight(model->weights[i], model->seed, error))
            return false;
    return true;
}
