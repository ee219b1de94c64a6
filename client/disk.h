// Where recovery keeps its journal and its checkpoints.
#pragma once

#include "core/error.h"

typedef struct {
    bool (*create)(int *file, tw_error *error);
    bool (*write)(int file, uint64_t offset, const void *data, size_t size, tw_error *error);
    bool (*read)(int file, uint64_t offset, void *data, size_t size, tw_error *error);
    int (*close)(int file);
} tw_disk;

// Its files lie in the cache folder. Only their owner can open them, and they have no name, so they are gone however
// the process ends.
extern const tw_disk tw_system_disk;

// A file that is created by its first write. It starts zeroed, but for `disk`.
typedef struct {
    const tw_disk *disk;
    bool is_open;
    int handle;
} tw_temp_file;

TW_MUST_CHECK bool tw_temp_file_write(tw_temp_file *file, uint64_t offset, const void *data, size_t size,
                                      tw_error *error);
TW_MUST_CHECK bool tw_temp_file_read(const tw_temp_file *file, uint64_t offset, void *data, size_t size,
                                     tw_error *error);
void tw_temp_file_close(tw_temp_file *file);
