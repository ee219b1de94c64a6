// The GGUF files under --models, as a source of weights. A tensor is found by name and size, and believed only if its
// digest matches, so the names of the files do not matter.
#pragma once

#include "backends/backend.h"
#include "proto/digest.h"

typedef struct {
    const char *folder; // NULL for none
    const tw_engine *reader;
    bool listed;
    struct tw_model_file *files;
    size_t count;
    size_t capacity;
} tw_models;

typedef struct {
    const char *tensor_name;
    uint64_t tensor_size;
    uint64_t start; // within the tensor
    size_t size;
    uint64_t file_size_hint;
    tw_digest digest;
} tw_wanted_chunk;

// True if `data` now holds the chunk.
bool tw_models_fetch(tw_models *models, const tw_wanted_chunk *wanted, void *data);

void tw_models_free(tw_models *models);
