#include "backends/lowering/scratch.h"

#include "core/memory.h"

void tw_scratch_give_back(tw_scratch_pool *pool, tw_scratch *scratch) {
    if (scratch && --scratch->users == 0) {
        pool->engine->release(pool->device, scratch->buffer);
        free(scratch);
    }
}

void tw_scratch_pool_free(tw_scratch_pool *pool) {
    tw_scratch_give_back(pool, pool->newest);
    pool->newest = NULL;
}

// The pool is a user of its newest buffer. The spare quarter keeps a need that creeps up from leaving many behind.
static bool grow(tw_scratch_pool *pool, uint64_t size, tw_error *error) {
    tw_scratch_pool_free(pool);
    tw_scratch *larger = tw_new(tw_scratch);
    if (!larger) {
        return tw_fail_memory(error);
    }
    *larger = (tw_scratch){.size = size + size / 4, .users = 1};
    if (!pool->engine->allocate(pool->device, larger->size, &larger->buffer, error)) {
        free(larger);
        return tw_fail_within(error, "scratch memory for a graph");
    }
    pool->newest = larger;
    return true;
}

bool tw_scratch_take(tw_scratch_pool *pool, uint64_t size, tw_scratch **scratch, tw_error *error) {
    *scratch = NULL;
    if (size == 0) {
        return true;
    }
    if ((!pool->newest || pool->newest->size < size) && !grow(pool, size, error)) {
        return false;
    }
    *scratch = pool->newest;
    pool->newest->users++;
    return true;
}
