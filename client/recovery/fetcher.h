// Brings one device's snapshot to the client's disk, without getting in the program's way.
//
//   DONE --(a snapshot is taken)--> RESTING <--> FETCHING --(the last bytes are stored)--> DONE
//
// While the program is at work, fetches may use a tenth of the link's time. Time that a Fetch spends queued behind a
// prompt counts toward that budget, so that a checkpoint follows a long prompt closely.
//
// An eager snapshot is different: each Capture is queued together with its Fetch. The device then needs no memory for
// the snapshot and no later command can delay it, but the device may have to wait for the link.
#pragma once

#include "client/recovery/shadow.h"

typedef struct tw_fetcher tw_fetcher;

typedef struct {
    const tw_runtime *runtime;
    tw_device_table *devices;
    uint32_t device;

    // An I/O thread calls this when a Fetch has ended.
    void (*wake)(void *context);
    void *context;
} tw_fetcher_setup;

// NULL when memory runs out. No Fetch may be under way when it is freed.
TW_MUST_CHECK tw_fetcher *tw_fetcher_new(const tw_fetcher_setup *setup);
void tw_fetcher_free(tw_fetcher *self);

// Stages the device's dirty blocks, and adds their bytes to `size`. Clears `took_all` if a snapshot has no room for all
// of them. The caller must hold the buffers until it is done.
TW_MUST_CHECK bool tw_fetcher_stage(tw_fetcher *self, const tw_shadow *shadow, uint64_t *size, bool *took_all);

// Queues the commands that take the snapshot of what was staged. It is eager if the worker lacks the memory for any
// other. Both functions return false when the client's memory runs out.
TW_MUST_CHECK bool tw_fetcher_take_snapshot(tw_fetcher *self, const tw_shadow *shadow, bool is_eager);

// The time of which what was staged would take the link's share.
int64_t tw_fetcher_cost(const tw_fetcher *self);

// Stores the bytes of a Fetch that has ended, if there is one, and adds their number to `stored`. If the disk fails,
// the bytes are dropped and the fetcher can go on.
TW_MUST_CHECK bool tw_fetcher_store(tw_fetcher *self, uint64_t *stored, tw_error *error);

// When it has rested enough to fetch again. TW_NEVER if it is fetching or done.
int64_t tw_fetcher_ready_at(const tw_fetcher *self);

// Queues the next Fetch, and sets its `size`. The pieces are larger if the program is idle.
TW_MUST_CHECK bool tw_fetcher_fetch(tw_fetcher *self, bool is_idle, uint64_t *size, tw_error *error);

bool tw_fetcher_is_done(const tw_fetcher *self);

// Forgets the snapshot. No Fetch may be under way.
void tw_fetcher_abandon(tw_fetcher *self);
