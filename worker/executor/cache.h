// Chunks of weights on disk, named by their SHA-256. Any number of threads and workers may share the folder, each
// through its own tw_cache. docs/loading.md describes the format.
//
// Trouble with the cache never fails a load: it costs one warning per process, and the bytes cross the network.
#pragma once

#include "core/file.h"
#include "proto/digest.h"

#define TW_CACHE_FORMAT_FOLDER "weights-v1"

typedef struct {
    char folder[PATH_MAX];
    uint64_t limit;
    int64_t opened_at; // entries used since then are not evicted, or a model larger than the cache would evict itself
    bool storing;      // false once storing has failed or the cache is full
    bool contended;    // another holds the lock for long, so chunks are skipped rather than waited for
} tw_cache;

// Evicts at once if the cache is above `limit`.
void tw_cache_open(tw_cache *cache, const char *parent_folder, uint64_t limit);

// True if `data` now holds `size` bytes with that digest.
bool tw_cache_fetch(tw_cache *cache, const tw_digest *digest, void *data, size_t size);

// The digest is taken on trust here, because every fetch verifies it.
void tw_cache_store(tw_cache *cache, const tw_digest *digest, const void *data, size_t size);
