// Threads that sleep until there is work, which they share out among themselves.
#pragma once

#include "core/error.h"

typedef struct tw_pool tw_pool;

// `threads` counts the caller's.
TW_MUST_CHECK bool tw_pool_create(tw_pool **pool, int threads, tw_error *error);
void tw_pool_destroy(tw_pool *pool);

// Calls `work` once for each thread, one of the calls on this one, and returns when all have.
void tw_pool_run(tw_pool *pool, void (*work)(void *context), void *context);
