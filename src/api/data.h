#pragma once

#include "anneal/data.h"
#include "formats/data/corpus.h"

struct anneal_tokenizer {
    Tokenizer *tokenizer;
    Ids ids; /* the latest results */
    Buffer text;
};

struct anneal_data {
    Corpus *corpus;
    anneal_row row; /* the latest result, which lies in `storage` */
    Buffer storage;
};
