// A device's programs never run at the same time, so they share their scratch memory. One that needs more starts a
// larger buffer for those to come, and an old buffer goes with its last program.
#pragma once

#include "backends/backend.h"

typedef struct {
    tw_buffer *buffer;
    uint64_t size;
    size_t users;
} tw_scratch;

typedef struct {
    const tw_engine *engine;
    tw_device *device;
    tw_scratch *newest;
} tw_scratch_pool;

// Gives NULL for a size of 0.
TW_MUST_CHECK bool tw_scratch_take(tw_scratch_pool *pool, uint64_t size, tw_scratch **scratch, tw_error *error);

void tw_scratch_give_back(tw_scratch_pool *pool, tw_scratch *scratch);

// After all has been given back.
void tw_scratch_pool_free(tw_scratch_pool *pool);
