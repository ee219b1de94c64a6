// The decisions of a rebuild: which workers were lost, how long to wait for them, when to give up, and what to tell the
// user.
//
// A rebuild is a series of attempts, and each attempt calls the four steps below in order, on the checkpointer's
// thread. Whatever goes wrong during an attempt leads to the next one.
#pragma once

#include "client/devices/routes.h"
#include "client/recovery/restore.h"
#include "client/recovery/watch.h"

typedef struct tw_rebuild tw_rebuild;

typedef struct {
    const tw_settings *settings;
    const tw_runtime *runtime;
    const tw_application *application;
    tw_device_table *devices;
    tw_route_table *routes;
    const tw_shadow *shadow;
    tw_checkpoints *checkpoints;
    tw_journal *journal;
    tw_outages *outages;
    tw_failover *failover;
    tw_watch *watch;
    const atomic_bool *is_stopped; // The program is exiting.
} tw_rebuild_setup;

// NULL when memory runs out. Free it once the sessions have been closed. Freeing accepts NULL.
TW_MUST_CHECK tw_rebuild *tw_rebuild_new(const tw_rebuild_setup *setup);
void tw_rebuild_free(tw_rebuild *self);

// 1. With all sessions halted, this resets them and takes back what they had not answered. `holds_state` goes by
// session. Those that hold none fall dormant and have no part in the rebuild, and the others are woken.
void tw_rebuild_take_stock(tw_rebuild *self, const bool *holds_state);

// 2. Gives each session a new connection, to its own worker or to one that failover has ready. If that cannot be done,
// this fails them all and returns false. It also returns false once the program is exiting.
TW_MUST_CHECK bool tw_rebuild_find_workers(tw_rebuild *self);

// 3. Restarts the sessions. The caller must keep others from halting them meanwhile.
void tw_rebuild_restart(tw_rebuild *self);

// 4. Restores the devices. If this returns false, halt the sessions and make another attempt.
TW_MUST_CHECK bool tw_rebuild_restore(tw_rebuild *self);

// Ends the rebuild, after an attempt in which no session has stopped. `paused_at` is since when the program has waited.
void tw_rebuild_conclude(tw_rebuild *self, int64_t paused_at);
