/* LoRA adapters, and their folders as PEFT and mlx-lm keep them. */
#pragma once

#include "model/model.h"

enum { MAX_LORA_RANK = 4096 };

/* On every linear layer in the blocks. It starts with no effect. */
bool adapter_create(Model *model, size_t rank, double alpha, anneal_error *error);
bool adapter_load(Model *model, const char *folder, anneal_error *error);

/* The model that the folder says it adapts, and how to open it. */
bool adapter_read_base(Path *base, ModelOptions *options, const char *folder, anneal_error *error);

typedef enum AdapterFormat { ADAPTER_PEFT, ADAPTER_MLX } AdapterFormat;

bool adapter_save(const Model *model, const char *folder, AdapterFormat format,
                  anneal_error *error);
