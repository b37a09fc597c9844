#include "api/handles.h"

#include "base/options.h"

struct anneal_tokenizer {
    bool is_bytes;
};

anneal_tokenizer *anneal_tokenizer_open(const char *source, const anneal_tokenizer_options *given,
                                        anneal_error *error) {
    anneal_tokenizer_options options = ANNEAL_TOKENIZER_OPTIONS;
    if (!require(source, error) || !options_take(&options, given, error))
        return NULL;
    if (strcmp(source, "bytes") != 0) {
        fail(error, "%s: the only tokenizer is bytes", source);
        return NULL;
    }
    anneal_tokenizer *tokenizer = handle_new(sizeof *tokenizer, error);
    if (tokenizer)
        tokenizer->is_bytes = true;
    return tokenizer;
}

void anneal_tokenizer_free(anneal_tokenizer *tokenizer) {
    free(tokenizer);
}

anneal_data *anneal_data_open(const char *path, const anneal_tokenizer *tokenizer,
                              const anneal_data_options *given, anneal_error *error) {
    anneal_data_options options = ANNEAL_DATA_OPTIONS;
    if (!require(path, error) || !options_take(&options, given, error))
        return NULL;
    anneal_data *data = handle_new(sizeof *data, error);
    if (data && corpus_open(&data->corpus, path, tokenizer && tokenizer->is_bytes, error))
        return data;
    anneal_data_free(data);
    return NULL;
}

void anneal_data_free(anneal_data *data) {
    if (data)
        corpus_close(&data->corpus);
    free(data);
}
