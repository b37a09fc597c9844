/* The tokenizer whose ids are the bytes of UTF-8. */
#pragma once

#include "base/error.h"

/* Writes it as the tokenizer.json and tokenizer_config.json that transformers reads. */
bool bytes_tokenizer_save(const char *directory, anneal_error *error);
