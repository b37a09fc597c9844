/* safetensors files: mapped to read, streamed to write. */
#pragma once

#include "base/arena.h"
#include "base/dtype.h"
#include "base/file.h"

#include <jansson.h>

enum { SAFETENSORS_MAX_RANK = 8, SAFETENSORS_MAX_HEADER = 16 << 20 };

typedef struct SafeTensor {
    const char *name;
    DType dtype;
    const char *foreign_type; /* read only: the name of a type that DType lacks, else NULL */
    size_t rank, shape[SAFETENSORS_MAX_RANK];
    const void *data; /* not always aligned */
    size_t size;      /* read only: in bytes */
} SafeTensor;

typedef struct SafeFile {
    SafeTensor *tensors; /* sorted by name */
    size_t count;
    json_t *header;
    MappedFile file;
    Arena arena;
} SafeFile;

/* Checks that the tensors cover the data exactly. After a failure there is nothing to close. */
bool safetensors_open(SafeFile *file, const char *path, anneal_error *error);
void safetensors_close(SafeFile *file); /* accepts an all-zero one */

/* Each gives NULL where there is none. */
const SafeTensor *safetensors_find(const SafeFile *file, const char *name);
const char *safetensors_metadata(const SafeFile *file, const char *key);

/* Begins a file and writes its header. The caller then writes each tensor's bytes in order with
 * file_write, and ends with file_commit. `metadata` is NULL or an object of strings, and is
 * borrowed; "format": "pt" is added to it. */
bool safetensors_begin(FileWriter *writer, const char *path, const SafeTensor *tensors,
                       size_t count, const json_t *metadata, anneal_error *error);

/* The whole file at once, from each tensor's `data`. */
bool safetensors_save(const char *path, const SafeTensor *tensors, size_t count,
                      const json_t *metadata, anneal_error *error);
