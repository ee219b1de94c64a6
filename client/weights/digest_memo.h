// The digests of one model file's chunks, kept on disk so that a warm load reads none of the file. docs/loading.md
// describes the format. A memo is only ever a shortcut: whatever goes wrong with it, chunks are hashed again.
#pragma once

#include <sys/stat.h>

#include "core/file.h"
#include "core/map.h"
#include "proto/digest.h"

// A chunk within a range of rows of the file.
typedef struct {
    uint64_t offset;
    uint64_t row_size;
    uint64_t stride;
    uint64_t at;
    uint64_t size;
} tw_chunk_place;

typedef struct {
    char path[PATH_MAX]; // "" if digests are kept only in memory
    uint64_t version;    // a hash of the model file's identity, size and times
    struct tw_memo_record *records;
    size_t count;
    size_t capacity;
    tw_map index;
} tw_digest_memo;

// A file written a moment ago could be written again within the same tick of its file system's clock, unnoticed.
bool tw_file_has_settled(const struct stat *model);

// `cache_folder` may be NULL.
void tw_digest_memo_open(tw_digest_memo *memo, const char *cache_folder, const struct stat *model);
void tw_digest_memo_close(tw_digest_memo *memo);

// Keeps later digests only in memory, because the file on disk is for a version of the model that is gone.
void tw_digest_memo_leave_disk(tw_digest_memo *memo);

bool tw_digest_memo_get(const tw_digest_memo *memo, const tw_chunk_place *place, tw_digest *digest);
void tw_digest_memo_put(tw_digest_memo *memo, const tw_chunk_place *place, const tw_digest *digest);
