/* run.json: every option's value, defaults included, as the command line would spell it. */
#include "run/folder.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { RUN_VERSION = 1 };

/* Files are named from the root, so that a run resumes from any folder. */
static json_t *text_value(const Flag *flag) {
    const char *text = *flag->text;
    bool may_be_path = strchr("MDT", flag->value[0]) && strcmp(flag->value, "TEXT") != 0;
    bool is_name = may_be_path && (strcmp(flag->name, "--model") == 0
                                       ? anneal_model_is_preset(text)
                                       : flag->value[0] == 'T' && strcmp(text, "bytes") == 0);
    char *real = may_be_path && !is_name ? realpath(text, NULL) : NULL;
    json_t *value = json_string(real ? real : text);
    free(real);
    return value;
}

/* The fewest digits that read back as the same number. */
static json_t *real_value(double real) {
    char text[40];
    for (int digits = 6;
         snprintf(text, sizeof text, "%.*g", digits, real) && strtod(text, NULL) != real;)
        digits++;
    return json_string(text);
}

/* NULL if it cannot be spelt. */
static json_t *value_of(const Flag *flag) {
    if (flag->on)
        return json_boolean(*flag->on);
    if (flag->text)
        return *flag->text ? text_value(flag) : json_null();
    if (flag->real)
        return flag->positive && *flag->real == 0 ? json_null() : real_value(*flag->real);
    uint64_t count = flag->size ? *flag->size : *flag->count;
    return flag->positive && count == 0 ? json_null() : json_sprintf("%" PRIu64, count);
}

bool run_folder_store_options(const RunFolder *folder, const Command *command,
                              anneal_error *error) {
    json_t *options = json_object(),
           *all = json_pack("{si so}", "version", RUN_VERSION, "options", options);
    bool ok = all || fail_because(error, "out of memory saving the options");
    const Flag *flag;
    for (size_t i = 0; ok && (flag = command_flag(command, i)); i++)
        ok = flag->keeping == NOT_KEPT ||
             json_object_set_new(options, flag->name, value_of(flag)) == 0 ||
             fail_because(error, "the value of %s cannot be saved: it must be UTF-8", flag->name);
    char *text = ok ? json_dumps(all, JSON_INDENT(2)) : NULL;
    ok = ok &&
         (text ? replace_file(path_in(folder->path, "run.json").text, text, strlen(text), error)
               : fail_because(error, "out of memory saving the options"));
    free(text);
    json_decref(all);
    return ok;
}

static bool restore(const RunFolder *folder, const Flag *flag, const json_t *stored,
                    anneal_error *error) {
    const char *text = json_string_value(stored);
    if (!flag_given(flag_variable(flag)))
        return (!text && !json_is_true(stored)) || flag_store(flag, text, error);
    json_t *given = value_of(flag);
    bool agrees = flag->keeping == KEPT_UNLESS_GIVEN || json_equal(given, stored);
    json_decref(given);
    return agrees || refuse(error,
                            "the run in %s began %s %s%s%s, which cannot change; leave it out, or "
                            "start another run",
                            folder->path, text ? "with" : "without", flag->name, text ? " " : "",
                            text ? text : "");
}

bool run_folder_restore_options(RunFolder *folder, const Command *command, anneal_error *error) {
    FolderPath path = path_in(folder->path, "run.json");
    json_error_t why;
    folder->stored = json_load_file(path.text, 0, &why);
    const json_t *options = json_object_get(folder->stored, "options");
    if (!folder->stored && json_error_code(&why) == json_error_cannot_open_file)
        return fail_because(error, "%s holds no run to resume: %s", folder->path, why.text);
    if (!json_is_object(options))
        return fail_because(error, "%s is damaged: %s", path.text,
                            folder->stored ? "it has no options" : why.text);
    if (json_integer_value(json_object_get(folder->stored, "version")) > RUN_VERSION)
        return fail_because(error, "%s needs a later anneal", path.text);
    const Flag *flag;
    for (size_t i = 0; (flag = command_flag(command, i)); i++)
        if (flag->keeping != NOT_KEPT &&
            !restore(folder, flag, json_object_get(options, flag->name), error))
            return false;
    return true;
}
