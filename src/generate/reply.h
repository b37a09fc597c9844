/* From a prompt's text to a reply's. */
#pragma once

#include "generate/generator.h"

/* It starts as all zero, and may take many replies. */
typedef struct Replier {
    anneal_reply reply;
    Buffer text, ids;
    Buffer pending; /* the start of a character */
} Replier;

bool reply_to(Replier *replier, Generator *generator, const Tokenizer *tokenizer,
              const anneal_prompt *prompt, anneal_error *error);
void replier_free(Replier *replier);
