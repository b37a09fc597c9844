/* A run's folder: its lock, the options that it remembers, and its metrics. */
#pragma once

#include "command.h"
#include "output.h"

typedef struct FolderPath {
    char text[4200];
} FolderPath;

FolderPath path_in(const char *folder, const char *name);

typedef struct RunFolder {
    const char *path;
    int lock;
    bool created;
    json_t *stored; /* the text options of a resumed run point into it */
    FILE *metrics;
} RunFolder;

/* Takes the folder for this process alone, and changes nothing in it. Close it even after a
 * failure. */
bool run_folder_open(RunFolder *folder, const char *path, bool create, anneal_error *error);
void run_folder_close(RunFolder *folder);

bool run_folder_holds_run(const RunFolder *folder);
bool run_folder_holds_checkpoint(const RunFolder *folder);
bool run_folder_contains(const RunFolder *folder, const char *path);

/* Removes what an earlier run left, and nothing else. */
bool run_folder_clear(const RunFolder *folder, anneal_error *error);

/* Drops the lines of later steps than `step`. */
bool run_folder_open_metrics(RunFolder *folder, uint64_t step, anneal_error *error);
/* A failure is a warning, given once: the run matters more than its log. */
void run_folder_log(RunFolder *folder, const json_t *record);

/* Replaces a file only with a complete one. */
bool replace_file(const char *path, const char *text, size_t size, anneal_error *error);

/* In stored_options.c. Restoring sets each flag that the command line did not. */
bool run_folder_store_options(const RunFolder *folder, const Command *command, anneal_error *error);
bool run_folder_restore_options(RunFolder *folder, const Command *command, anneal_error *error);
