/* A trainer's whole state as a folder, which is also a model that model_open reads.
 * docs/formats.md describes it. */
#pragma once

#include "train/trainer.h"

enum { CHECKPOINT_VERSION = 1 };

/* Fills a new folder. */
bool checkpoint_write(Trainer *trainer, const char *folder, anneal_error *error);

/* Checks the version and every checksum. `newer` says that it failed on the version. */
bool checkpoint_verify(const char *folder, bool *newer, anneal_error *error);

/* The trainer's model must have been opened from the same folder. */
bool checkpoint_restore(Trainer *trainer, const char *folder, anneal_error *error);

/* In checkpoint_folder.c: the checkpoints of a run, under DIRECTORY/checkpoints. */
bool checkpoints_add(Trainer *trainer, const char *directory, anneal_error *error);
bool checkpoints_latest(Path *path, const char *directory, const anneal_listener *listener,
                        anneal_error *error);
