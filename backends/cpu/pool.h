// Threads that sleep until there is work, which they share out among themselves.
#pragma once

#include "core/error.h"

typedef struct tw_pool tw_pool;

// Tasks that may be done in any order. Each thread starts on a range of its own, the same one at every run, and then
// helps the others.
typedef struct {
    void (*work)(void *context, int64_t first, int64_t end);
    void *context;
    int64_t tasks;
    bool after_barrier; // all earlier phases must have finished
} tw_phase;

// `threads` counts the caller's.
TW_MUST_CHECK bool tw_pool_create(tw_pool **pool, int threads, tw_error *error);
void tw_pool_destroy(tw_pool *pool);

// Returns when all tasks are done. A barrier waits for tasks and never for threads, so one that is kept from running
// holds up nothing but the tasks that it has taken.
void tw_pool_run(tw_pool *pool, const tw_phase *phases, size_t count);
