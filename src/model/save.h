/* Writing a model in other tools' formats. The weights need not be in memory. Each file is
 * replaced only by a complete one; folders are created, and unrelated files in them are kept. */
#pragma once

#include "model/model.h"

/* A folder that transformers opens, with the adapter merged, the residual scale folded into the
 * weights, and the tokenizer's files. `dtype` is F32, F16 or BF16. */
bool save_huggingface(const Model *model, const char *directory, DType dtype, anneal_error *error);

/* The adapter alone, in fp32. */
bool save_peft(const Model *model, const char *directory, anneal_error *error);
bool save_mlx(const Model *model, const char *directory, anneal_error *error);

/* One file each, merged and folded as above. llama2.c's is fp32. */
bool save_gguf(const Model *model, const char *path, DType dtype, anneal_error *error);
bool save_llama2c(const Model *model, const char *path, anneal_error *error);
