/* Models on the Hugging Face Hub, through the cache and variables that huggingface_hub uses. */
#pragma once

#include "base/error.h"

typedef enum HubFiles {
    HUB_DESCRIPTION, /* the config, the tokenizer and the chat template */
    HUB_WEIGHTS,     /* those, and the safetensors files */
} HubFiles;

/* Where `source` is on this machine: itself if it exists, else the cached snapshot of the Hub
 * model OWNER/NAME[@REVISION], with `files` fetched. The caller frees the result. */
char *hub_resolve(const char *source, HubFiles files, const anneal_listener *listener,
                  anneal_error *error);
