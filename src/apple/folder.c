#include "apple/folder.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define MODEL_PATH "@model_path/"

struct Folder {
    Path path;
    int descriptor;
    pid_t process;
    Folder *next;
};

static Folder *held;
static pthread_mutex_t held_mutex = PTHREAD_MUTEX_INITIALIZER;

static bool is_still_there(const Folder *f) {
    struct stat opened, named;
    return fstat(f->descriptor, &opened) == 0 && stat(f->path.text, &named) == 0 &&
           opened.st_ino == named.st_ino;
}

/* `alone` says that nobody else is using the folder, so what it holds may be stale. */
static bool take_lock(Folder *f, bool *alone, anneal_error *error) {
    for (int attempt = 0; attempt < 10; attempt++) { /* its last user may be removing it */
        if (f->descriptor >= 0)
            close(f->descriptor);
        f->descriptor = -1;
        if (!directory_create(f->path.text, error))
            return false;
        f->descriptor = open(f->path.text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        *alone = f->descriptor >= 0 && flock(f->descriptor, LOCK_EX | LOCK_NB) == 0;
        if (f->descriptor >= 0 && (*alone || flock(f->descriptor, LOCK_SH) == 0) &&
            is_still_there(f))
            return true;
    }
    return fail(error, "cannot lock %s: %s", f->path.text, strerror(errno));
}

static bool holds(const char *path, const void *data, size_t size) {
    MappedFile file = {0};
    bool same =
        file_map(&file, path, NULL) && file.size == size && memcmp(file.data, data, size) == 0;
    file_unmap(&file);
    return same;
}

/* Not synced: the file need not outlive a crash. */
static bool write_file(const Folder *f, const char *name, const void *data, size_t size,
                       bool replace, anneal_error *error) {
    Path path = path_join(f->path.text, name);
    if (!replace && holds(path.text, data, size))
        return true;
    if (!directory_create(path_parent(path.text).text, error))
        return false;
    FILE *file = fopen(path.text, "wb");
    bool written = file && fwrite(data, 1, size, file) == size;
    return (file && fclose(file) == 0 && written) ||
           fail(error, "cannot write %s: %s", path.text, strerror(errno));
}

static bool fill(Folder *f, const ProgramSource *source, anneal_error *error) {
    bool alone;
    bool ok = take_lock(f, &alone, error) &&
              directory_create(path_join(f->path.text, "weights").text, error) &&
              write_file(f, "model.mil", source->text, source->text_size, alone, error);
    for (size_t i = 0; ok && i < source->blob_count; i++) {
        const Blob *blob = &source->blobs[i];
        if (strncmp(blob->path, MODEL_PATH, strlen(MODEL_PATH)) != 0 ||
            !path_stays_inside(blob->path + strlen(MODEL_PATH)))
            return fail_option(error, "the weight file %s must lie under " MODEL_PATH, blob->path);
        ok = write_file(f, blob->path + strlen(MODEL_PATH), blob->data, blob->size, alone, error);
    }
    return ok && (flock(f->descriptor, LOCK_SH) == 0 ||
                  fail(error, "cannot lock %s: %s", f->path.text, strerror(errno)));
}

Folder *folder_create(const char *path, const ProgramSource *source, anneal_error *error) {
    Folder *f = malloc(sizeof *f);
    if (!f) {
        fail_memory(error, "compiling");
        return NULL;
    }
    pthread_mutex_lock(&held_mutex);
    *f = (Folder){.descriptor = -1, .process = getpid(), .next = held};
    held = f;
    pthread_mutex_unlock(&held_mutex);
    snprintf(f->path.text, sizeof f->path.text, "%s", path);
    if (fill(f, source, error))
        return f;
    folder_release(f);
    return NULL;
}

static void let_go(Folder *f) {
    if (f->descriptor < 0)
        return;
    if (f->process == getpid() && flock(f->descriptor, LOCK_EX | LOCK_NB) == 0 && is_still_there(f))
        path_remove(f->path.text, NULL); /* what cannot be removed is left to the system */
    close(f->descriptor);
    f->descriptor = -1;
}

void folder_release(Folder *folder) {
    if (!folder)
        return;
    pthread_mutex_lock(&held_mutex);
    Folder **link = &held;
    while (*link != folder)
        link = &(*link)->next;
    *link = folder->next;
    let_go(folder);
    pthread_mutex_unlock(&held_mutex);
    free(folder);
}

/* For programs that exit without freeing their kernels. */
__attribute__((destructor)) static void let_go_of_all(void) {
    for (Folder *f = held; f; f = f->next)
        let_go(f);
}
