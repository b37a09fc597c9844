#include "api/handles.h"

#include "base/options.h"
#include "model/save.h"

anneal_model *anneal_model_open(const char *source, const anneal_model_options *given,
                                anneal_error *error) {
    anneal_model_options o = ANNEAL_MODEL_OPTIONS;
    if (!require(source, error) || !options_take(&o, given, error))
        return NULL;
    anneal_model *model = handle_new(sizeof *model, error);
    ModelOptions options = {o.scratch, o.seed, o.listener};
    if (model && (model->model = model_open(source, &options, error)) &&
        (!o.tokenizer || model_set_tokenizer(model->model, o.tokenizer, error)))
        return model;
    anneal_model_free(model);
    return NULL;
}

anneal_model *anneal_model_load(const char *source, anneal_error *error) {
    return anneal_model_open(source, NULL, error);
}

bool anneal_model_is_preset(const char *source) {
    return source && config_preset(&(Config){0}, source);
}

const char *anneal_model_tokenizer(const anneal_model *model) {
    return model->model->tokenizer;
}

bool anneal_model_save(anneal_model *model, const char *path, const anneal_save_options *given,
                       anneal_error *error) {
    static const char *const types[] = {
        [DTYPE_F32] = "fp32", [DTYPE_F16] = "fp16", [DTYPE_BF16] = "bf16"};
    anneal_save_options o = ANNEAL_SAVE_OPTIONS;
    size_t dtype;
    return require(model, error) && require(path, error) && options_take(&o, given, error) &&
           options_choose(&dtype, "the type", o.dtype, types, COUNT(types), error) &&
           model_load_weights(model->model, error) &&
           save_huggingface(model->model, path, (DType)dtype, error);
}

void anneal_model_free(anneal_model *model) {
    if (model)
        model_free(model->model);
    free(model);
}
