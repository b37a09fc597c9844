/* Descriptors and models: compiling, the system's cache, loading and unloading. */
#include "engine.h"

#include "base/file.h"
#include "base/hash.h"
#include "engine/mil_text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_CACHED = 4096, RECOVERY_SECONDS = 15 };

Simulator simulator;
static Class descriptor_class, model_class;

typedef struct Cached {
    char identifier[40];
    uint64_t contents;
} Cached;

static Cached cached[MAX_CACHED];
static size_t compiles, cached_count;
static double failed_at = -1e9;

static Word make_descriptor(Id self, const Word *arguments) {
    (void)self;
    const Bytes *text = object_state(arguments[0].id, &data_class);
    object_state(arguments[1].id, &dictionary_class);
    REQUIRE(strlen(text->data) == text->size && !arguments[2].id,
            "the text holds a NUL, or there are options");
    return (Word){object_autorelease(
        list_new(&descriptor_class, (Id[]){arguments[0].id, arguments[1].id}, 2))};
}

static const Bytes *text_in(const ModelState *m) {
    return ((List *)m->descriptor->state)->items[0]->state;
}

static const List *weights_in(const ModelState *m) {
    return ((List *)m->descriptor->state)->items[1]->state;
}

static const Bytes *weight_data(Id entry) {
    REQUIRE(number_of(dictionary_find(entry, "offset")) == 0, "a weight's offset is not 0");
    return object_state(dictionary_find(entry, "data"), &data_class);
}

static Word make_model(Id self, const Word *arguments) {
    (void)self;
    object_state(arguments[0].id, &descriptor_class);
    if (has_fault("nil-model"))
        return (Word){NULL};
    Id model = object_new(&model_class, sizeof(ModelState));
    ModelState *m = model->state;
    m->descriptor = object_retain(arguments[0].id);
    uint64_t weights = 0; /* as one report has it, only their keys count */
    for (size_t i = 0; i < weights_in(m)->count; i += 2)
        weights = hash_bytes(text_of(weights_in(m)->items[i]),
                             strlen(text_of(weights_in(m)->items[i])), weights);
    snprintf(m->identifier, sizeof m->identifier, "%016" PRIX64 "_%016" PRIX64,
             hash_bytes(text_in(m)->data, text_in(m)->size, 0), weights);
    return (Word){object_autorelease(model)};
}

static void destroy_model(void *state) {
    ModelState *m = state;
    REQUIRE(!m->loaded, "a model is released while it is loaded");
    sim_program_free(m->program);
    object_release(m->descriptor);
}

static Word identifier(Id self, const Word *arguments) {
    (void)arguments;
    return (Word){text_borrowed("%s", ((ModelState *)self->state)->identifier)};
}

static Word local_path(Id self, const Word *arguments) {
    return (Word){
        text_borrowed("%s%s", temporary_folder(), text_of(identifier(self, arguments).id))};
}

static Path file_in(Id model, const char *name) {
    return path_join(text_of(local_path(model, NULL).id), name);
}

static MappedFile read_as_described(Id model, const char *name, const Bytes *described) {
    MappedFile file;
    anneal_error error;
    REQUIRE(file_map(&file, file_in(model, name).text, &error), "the compiler finds no file: %s",
            error.message);
    REQUIRE(file.size == described->size && memcmp(file.data, described->data, file.size) == 0,
            "%s differs from what the descriptor holds", name);
    return file;
}

/* Keeps a copy of each program, for other tools to check. */
static void record(const ProgramSource *source) {
    static unsigned recorded;
    const char *folder = getenv("ANNEAL_STANDIN_RECORD");
    char name[16];
    snprintf(name, sizeof name, "%03u", recorded++);
    anneal_error error;
    REQUIRE(!folder ||
                mil_text_save(&(MilText){.source = *source}, path_join(folder, name).text, &error),
            "%s", error.message);
}

/* As Apple's compiler does, it reads the files, not the descriptor. */
static bool compile_files(Id model, anneal_error *error) {
    ModelState *m = model->state;
    const List *weights = weights_in(m);
    size_t count = weights->count / 2;
    Blob *blobs = must_allocate(count * sizeof *blobs);
    for (size_t i = 0; i < count; i++) {
        const char *key = text_of(weights->items[2 * i]);
        REQUIRE(strncmp(key, "@model_path/", 12) == 0, "%s is no path in the model", key);
        MappedFile file =
            read_as_described(model, key + 12, weight_data(weights->items[2 * i + 1]));
        blobs[i] = (Blob){key, file.data, file.size};
    }
    MappedFile text = read_as_described(model, "model.mil", text_in(m));
    ProgramSource source = {(const char *)text.data, text.size, blobs, .blob_count = count};
    bool refused = has_fault("int8") && memmem(text.data, text.size, "int8", strlen("int8"));
    m->program =
        refused && !fail(error, "injected") ? NULL : simulator_compile(&simulator, &source, error);
    record(&source);
    file_unmap(&text);
    for (size_t i = 0; i < count; i++)
        file_unmap(&(MappedFile){blobs[i].data, blobs[i].size});
    free(blobs);
    return m->program && file_replace(file_in(model, "net.plist").text, "", 0, error);
}

static uint64_t hash_weights(const ModelState *m) {
    uint64_t hash = 0;
    for (size_t i = 1; i < weights_in(m)->count; i += 2)
        hash = hash_bytes(weight_data(weights_in(m)->items[i])->data,
                          weight_data(weights_in(m)->items[i])->size, hash);
    return hash;
}

static Cached *cache_entry(const ModelState *m) {
    for (size_t i = 0; i < cached_count; i++)
        if (strcmp(cached[i].identifier, m->identifier) == 0)
            return &cached[i];
    return NULL;
}

Id *check_call(Word quality, Id options, Word error) {
    REQUIRE((unsigned)quality.number == 21, "the quality of service is not 21");
    REQUIRE(!options || ((List *)object_state(options, &dictionary_class))->count == 0,
            "there are options");
    REQUIRE(error.pointer && !*(Id *)error.pointer, "the error is not set to nil first");
    return error.pointer;
}

static bool injects_compile_failure(const ModelState *m, anneal_error *error) {
    bool refused = (has_fault("compile") && compiles > fault_number("compile")) ||
                   (has_fault("dialect") && strstr(text_in(m)->data, "program(1.3)"));
    size_t budget;
    return (refused ||
            (compile_budget(&budget, NULL) && compiles > max_size(budget, COMPILE_LIMIT))) &&
           !fail(error, "CompilationFailure");
}

static Word compile(Id self, const Word *arguments) {
    ModelState *m = self->state;
    object_class(arguments[1].id);
    Id *told = check_call(arguments[0], arguments[1].id, arguments[2]);
    REQUIRE(!m->program, "a model is compiled twice");
    REQUIRE(clock_seconds() - failed_at >= RECOVERY_SECONDS,
            "a compile comes too soon after a failed one");
    compiles++;
    anneal_error error;
    if (injects_compile_failure(m, &error) || !compile_files(self, &error)) {
        failed_at = clock_seconds();
        *told = error_borrowed(
            ENGINE_DOMAIN ".compiler", 1,
            text_of(text_borrowed("ANECCompile(%s) FAILED: %s", text_of(local_path(self, NULL).id),
                                  error.message)));
        return (Word){.number = false};
    }
    if (!cache_entry(m) && cached_count < MAX_CACHED) {
        cached[cached_count].contents = hash_weights(m);
        memcpy(cached[cached_count++].identifier, m->identifier, sizeof m->identifier);
    }
    return (Word){.number = true};
}

static Word is_cached(Id self, const Word *arguments) {
    (void)arguments;
    return (Word){.number =
                      cache_entry(self->state) || has_fault("cached") || has_fault("stale-cache")};
}

static Word purge(Id self, const Word *arguments) {
    (void)arguments;
    Cached *entry = cache_entry(self->state);
    if (entry)
        *entry = cached[--cached_count];
    return (Word){0};
}

/* A layout that the driver can know only by asking. */
static void widen_rows(const Port *ports, size_t count) {
    for (Port *port = (Port *)ports; port < ports + count; port++) {
        port->row_stride += 64;
        port->plane_stride = port->height * port->row_stride;
        port->size = port->channels * port->plane_stride;
    }
}

static Word load(Id self, const Word *arguments) {
    static size_t attempts;
    ModelState *m = self->state;
    object_class(arguments[1].id);
    Id *told = check_call(arguments[0], arguments[1].id, arguments[2]);
    REQUIRE(!m->loaded && (m->program || is_cached(self, NULL).number),
            "a model is loaded twice, or before it is compiled");
    bool refused = has_fault("load") || (has_fault("load-once") && attempts++ % 2 == 0) ||
                   (!m->program && has_fault("stale-cache"));
    REQUIRE(m->program || !cache_entry(m) || cache_entry(m)->contents == hash_weights(m),
            "the cache would serve a program with other weights");
    m->loaded = !refused && (m->program || compile_files(self, NULL));
    if (!m->loaded) {
        *told = error_borrowed(ENGINE_DOMAIN, 53, "Program load failed");
    } else if (has_fault("wide-rows")) {
        widen_rows(m->program->program.inputs, m->program->program.input_count);
        widen_rows(m->program->program.outputs, m->program->program.output_count);
    }
    return (Word){.number = m->loaded};
}

static Word unload(Id self, const Word *arguments) {
    ModelState *m = self->state;
    Id *told = check_call(arguments[0], NULL, arguments[1]);
    REQUIRE(m->loaded, "a model that is not loaded is unloaded");
    REQUIRE(path_exists(file_in(self, "model.mil").text),
            "a model's folder is removed before it is unloaded");
    m->loaded = false;
    if (has_fault("unload"))
        *told = error_borrowed(ENGINE_DOMAIN, 8, "Program unload failed");
    return (Word){.number = !*told};
}

static Word has_engine(Id self, const Word *arguments) {
    (void)self, (void)arguments;
    return (Word){.number = !has_fault("no-engine")};
}

static const Method model_methods[] = {
    {"hexStringIdentifier", "@16@0:8", identifier},
    {"localModelPath", "@16@0:8", local_path},
    {"compileWithQoS:options:error:", "B36@0:8I16@20^@28", compile},
    {"loadWithQoS:options:error:", "B36@0:8I16@20^@28", load},
    {"evaluateWithQoS:options:request:error:", "B44@0:8I16@20@28^@36", evaluate},
    {"unloadWithQoS:error:", "B28@0:8I16^@20", unload},
    {"compiledModelExists", "B16@0:8", is_cached},
    {"purgeCompiledModel", "v16@0:8", purge},
    {"modelAttributes", "@16@0:8", model_attributes},
    {0},
};

__attribute__((constructor)) static void start(void) {
    static const Method factories[][2] = {
        {{"modelWithMILText:weights:optionsPlist:", "@40@0:8@16@24@32", make_descriptor}},
        {{"inMemoryModelWithDescriptor:", "@24@0:8@16", make_model}},
        {{"hasANE", "B16@0:8", has_engine}}};
    static Class info_class = {.name = "_ANEDeviceInfo"};
    static Class metaclasses[] = {
        {.methods = factories[0]}, {.methods = factories[1]}, {.methods = factories[2]}};
    descriptor_class =
        (Class){.name = "_ANEInMemoryModelDescriptor", .destroy = array_class.destroy};
    model_class =
        (Class){.name = "_ANEInMemoryModel", .methods = model_methods, .destroy = destroy_model};
    class_register(&descriptor_class, &metaclasses[0]);
    class_register(&model_class, &metaclasses[1]);
    class_register(&info_class, &metaclasses[2]);

    SimOptions options = {.exact = has_fault("exact"), .rules = getenv("ANNEAL_STANDIN_RULES")};
    anneal_error error;
    REQUIRE(chip_parse(&options.chip, getenv("ANNEAL_STANDIN_CHIP"), &error) &&
                simulator_start(&simulator, &options, &error),
            "%s", error.message);
    simulator.machine.disputed |= (RuleSet)has_fault("multi-input") << RULE_MULTI_INPUT;
}
