// The watch is what must go on whatever else the checkpointer is doing or waiting for. It lets failover take its turn,
// notices that the user wants the program to stop, and keeps the client's health up to date.
//
// Only the checkpointer calls these functions, and never with the submit lock.
#pragma once

#include "client/recovery/checkpoint.h"
#include "client/recovery/failover.h"

typedef struct tw_watch tw_watch;

typedef struct {
    const tw_runtime *runtime;
    const tw_application *application;
    tw_device_table *devices;
    const tw_journal *journal;
    const tw_checkpoints *checkpoints;
    tw_outages *outages;
    tw_failover *failover;

    // Gets the health whenever that has changed.
    void (*on_health)(void *context, const tw_health *health);
    void *context;
} tw_watch_setup;

// NULL when memory runs out. Release it with free().
TW_MUST_CHECK tw_watch *tw_watch_new(const tw_watch_setup *setup);

// If `obstacle` has a code, it is why nothing can be rebuilt any more.
void tw_watch_set_obstacle(tw_watch *self, const tw_error *obstacle);

// Why a rebuild is impossible, for good or until the next checkpoint; or NULL.
const char *tw_watch_obstacle(const tw_watch *self);

typedef struct {
    int64_t due;       // when to take another turn
    bool can_replace;  // as in tw_failover_news
    bool can_relocate; // likewise
    bool must_give_up; // The program has been asked to stop, and the outage has not ended since.
} tw_verdict;

tw_verdict tw_watch_turn(tw_watch *self);
