// A temporary folder of the test program's own, removed when it exits. These functions abort if they fail.
#pragma once

#include "core/file.h"

// Returned by value, so that `tw_scratch("name").text` can be an argument.
typedef struct {
    char text[PATH_MAX];
} tw_path;

// The path of `name` within the folder.
tw_path tw_scratch(const char *name);

// These replace the file, and make the folders above it.
void tw_scratch_write(const char *name, const void *data, size_t size);
void tw_scratch_write_text(const char *name, const char *text);

// Inverts one byte of a file.
void tw_scratch_flip(const char *name, uint64_t offset);

// How many files are under `name`, at any depth.
size_t tw_scratch_count(const char *name);

void tw_scratch_clear(void);
