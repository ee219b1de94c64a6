// A file that the program has mapped read-only, and so can be read again later instead of copied now.
#pragma once

#include "proto/digest.h"

typedef struct tw_model_file tw_model_file;

// Rows of bytes, `stride` apart in the file, that are read as if they followed each other.
typedef struct {
    tw_model_file *file;
    uint64_t offset;
    uint64_t row_size;
    uint64_t stride;
} tw_file_range;

// Returns where byte `at` of the range lies, counted from the first row's start. Cuts `size` at the end of that row.
static inline uint64_t tw_locate_in_range(const tw_file_range *range, uint64_t at, uint64_t *size) {
    *size = TW_MIN(*size, range->row_size - at % range->row_size);
    return at / range->row_size * range->stride + at % range->row_size;
}

// The file whose shared, read-only mapping holds these bytes, with their offset in it; or NULL.
TW_MUST_CHECK tw_model_file *tw_model_file_behind(const void *data, size_t size, uint64_t *offset);

// The regular file at `path`; or NULL.
TW_MUST_CHECK tw_model_file *tw_model_file_open(const char *path);

// These accept NULL.
void tw_model_file_hold(tw_model_file *file);
void tw_model_file_release(tw_model_file *file);

// A file's digests stay in memory after its last release, for the next load. This drops them. No file may be in use.
void tw_model_file_forget_all(void);

uint64_t tw_model_file_size(const tw_model_file *file);

// Fails if the file has changed since it was first seen. If only its times have, a chunk is good when it equals what
// was read or digested at that very place before.
TW_MUST_CHECK bool tw_model_file_read(const tw_file_range *range, uint64_t at, void *data, size_t size,
                                      tw_error *error);

// Reads a chunk likewise, and computes its digest. That is remembered, and from run to run while the file is unchanged.
TW_MUST_CHECK bool tw_model_file_digest(const tw_file_range *range, uint64_t at, void *data, size_t size,
                                        tw_digest *digest, tw_error *error);
bool tw_model_file_recall(const tw_file_range *range, uint64_t at, size_t size, tw_digest *digest);
