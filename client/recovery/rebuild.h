// The decisions of a rebuild: which workers were lost, who takes their place, when to give up, and what to tell the
// user.
//
// A rebuild is a series of attempts, and each attempt calls the four steps below in order, on the checkpointer's
// thread. Whatever goes wrong during an attempt leads to the next one.
#pragma once

#include "client/devices/routes.h"
#include "client/recovery/restore.h"

typedef struct tw_rebuild tw_rebuild;

typedef struct {
    const tw_settings *settings;
    const tw_runtime *runtime;
    tw_device_table *devices;
    tw_route_table *routes;
    const tw_shadow *shadow;
    tw_checkpoints *checkpoints;
    tw_journal *journal;
} tw_rebuild_setup;

// Fails if the list of spares is malformed. Free it in any case, once the sessions have been closed.
TW_MUST_CHECK bool tw_rebuild_new(tw_rebuild **rebuild, const tw_rebuild_setup *setup, tw_error *error);
void tw_rebuild_free(tw_rebuild *self);

// An outage lasts from a worker's first trouble until it is served again, and the log gets a line at each end. The I/O
// threads call these two for outages that need no rebuild.
void tw_rebuild_note_disconnect(tw_rebuild *self, tw_session *session, const tw_error *cause, int64_t silence);
void tw_rebuild_note_resume(tw_rebuild *self, const tw_session *session);

// 1. With all sessions halted, this resets them and takes back what they had not answered.
void tw_rebuild_take_stock(tw_rebuild *self);

// 2. Gives each session a new connection. If that cannot be done, or `obstacle` has a code, this fails them all and
// returns false. It also returns false once `stopping` is set.
TW_MUST_CHECK bool tw_rebuild_find_workers(tw_rebuild *self, const tw_error *obstacle, const atomic_bool *stopping);

// 3. Restarts the sessions. The caller must keep others from halting them meanwhile.
void tw_rebuild_restart(tw_rebuild *self);

// 4. Restores the devices. If this returns false, halt the sessions and make another attempt.
TW_MUST_CHECK bool tw_rebuild_restore(tw_rebuild *self);

// Ends the rebuild, after an attempt in which no session has stopped.
void tw_rebuild_conclude(tw_rebuild *self);
