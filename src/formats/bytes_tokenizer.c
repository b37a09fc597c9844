#include "formats/bytes_tokenizer.h"

#include "base/file.h"
#include "formats/text/json.h"

/* Byte-level vocabularies spell a visible Latin-1 byte as itself, and the others from U+0100. */
static json_t *vocabulary(void) {
    json_t *ids = json_object();
    for (int byte = 0, hidden = 0; byte < 256; byte++) {
        bool visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
        int code = visible ? byte : 256 + hidden++;
        char narrow[] = {(char)code, 0};
        char wide[] = {(char)(0xc0 | code >> 6), (char)(0x80 | (code & 0x3f)), 0};
        if (json_object_set_new(ids, code < 128 ? narrow : wide, json_integer(byte))) {
            json_decref(ids);
            return NULL;
        }
    }
    return ids;
}

static json_t *byte_level(void) {
    return json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false,
                     "trim_offsets", false, "use_regex", false);
}

bool bytes_tokenizer_save(const char *directory, anneal_error *error) {
    return json_save_new(path_join(directory, "tokenizer.json").text,
                         json_pack("{ss s[] so so s{ss so s[]}}", "version", "1.0", "added_tokens",
                                   "pre_tokenizer", byte_level(), "decoder", byte_level(), "model",
                                   "type", "BPE", "vocab", vocabulary(), "merges"),
                         error) &&
           json_save_new(path_join(directory, "tokenizer_config.json").text,
                         json_pack("{ss}", "tokenizer_class", "PreTrainedTokenizerFast"), error);
}
