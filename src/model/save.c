#include "model/save.h"

#include "formats/bytes_tokenizer.h"
#include "formats/text/json.h"
#include "kernels/kernels.h"

#include <math.h>
#include <stdlib.h>

enum { PIECE = 1 << 18 };

typedef struct Piece {
    float wide[PIECE];
    uint16_t narrow[PIECE];
} Piece;

SafeTensor parameter_entry(const Parameter *p, const char *name, DType dtype) {
    return (SafeTensor){name, dtype, p->is_vector ? 1 : 2,
                        .shape = {axis_length(p->shape.rows), axis_length(p->shape.cols)}};
}

static bool write_parameter(FileWriter *writer, const Parameter *p, float scale, DType dtype,
                            Piece *piece, anneal_error *error) {
    for (size_t at = 0, count = shape_count(p->shape); at < count; at += PIECE) {
        size_t n = min_size(count - at, PIECE);
        kernels()->widen(piece->wide, (const char *)p->data + at * dtype_size(p->dtype), p->dtype,
                         n);
        for (size_t i = 0; scale != 1 && i < n; i++)
            piece->wide[i] *= scale;
        for (size_t i = 0; dtype == DTYPE_BF16 && i < n; i++)
            piece->narrow[i] = bf16_from_float(piece->wide[i]);
        if (dtype == DTYPE_F16)
            kernels()->to_f16(piece->narrow, piece->wide, DTYPE_F32, n, 1);
        const void *values = dtype == DTYPE_F32 ? (void *)piece->wide : piece->narrow;
        if (!isfinite(kernels()->peak(values, dtype, n)))
            return fail(error, "cannot save %s: %s %s", writer->path, p->name,
                        dtype == DTYPE_F16 ? "does not fit fp16" : "holds NaN or infinity");
        file_write(writer, values, n * dtype_size(dtype));
    }
    return true;
}

static bool save_weights(const Model *model, const char *path, float branch_scale, DType dtype,
                         anneal_error *error) {
    SafeTensor *entries = calloc(model->weight_count, sizeof *entries);
    Piece *piece = malloc(sizeof *piece);
    bool ok = (entries && piece) || fail_memory(error, "saving a model");
    for (size_t i = 0; ok && i < model->weight_count; i++) {
        const Parameter *p = &model->weights[i]->parameter;
        entries[i] = parameter_entry(p, p->name, dtype);
    }
    FileWriter writer;
    ok = ok && safetensors_begin(&writer, path, entries, model->weight_count, error);
    for (size_t i = 0; ok && i < model->weight_count; i++) {
        const Weight *w = model->weights[i];
        ok = write_parameter(&writer, &w->parameter, w->ends_branch ? branch_scale : 1, dtype,
                             piece, error);
        if (!ok)
            file_abandon(&writer);
    }
    free(entries);
    free(piece);
    return ok && file_commit(&writer, error);
}

static bool uses_bytes(const Model *model) {
    return model->tokenizer && strcmp(model->tokenizer, "bytes") == 0;
}

/* A file that an earlier model left in the folder would describe the wrong tokenizer. */
static bool save_tokenizer(const Model *model, const char *directory, anneal_error *error) {
    for (size_t i = 0; i < COMPANION_COUNT; i++) {
        const MappedFile *file = &model->companions[i];
        Path to = path_join(directory, companion_names[i]);
        if (!(file->data && !uses_bytes(model)
                  ? file_replace(to.text, file->data, file->size, error)
                  : path_remove(to.text, error)))
            return false;
    }
    return !uses_bytes(model) || bytes_tokenizer_save(directory, error);
}

static bool save_folder(const Model *model, const char *directory, DType dtype, bool fold,
                        anneal_error *error) {
    Config config = model->config;
    float branch_scale = fold ? config.residual_scale : 1;
    config.residual_scale /= branch_scale;
    if (!directory_create(directory, error) ||
        !save_weights(model, path_join(directory, "model.safetensors").text, branch_scale, dtype,
                      error) ||
        !save_tokenizer(model, directory, error))
        return false;
    json_t *json = config_to_json(&config, dtype);
    if (uses_bytes(model) && json_object_set_new(json, "anneal_bytes_tokenizer", json_true())) {
        json_decref(json);
        json = NULL;
    }
    return json_save_new(path_join(directory, "config.json").text, json, error);
}

bool save_huggingface(const Model *model, const char *directory, DType dtype, anneal_error *error) {
    return save_folder(model, directory, dtype, true, error);
}

bool save_unfolded(const Model *model, const char *directory, anneal_error *error) {
    return save_folder(model, directory, DTYPE_F32, false, error);
}
