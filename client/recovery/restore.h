// Brings the devices of restarted sessions to the last checkpoint, and replays the journal from there to where the
// program is. recovery.h says why that gives the same bytes.
#pragma once

#include "client/recovery/checkpoint.h"
#include "client/recovery/manifest.h"

typedef struct tw_restore tw_restore;

typedef struct {
    const tw_runtime *runtime;
    tw_device_table *devices;
    const tw_shadow *shadow;
    const tw_checkpoints *checkpoints;
    tw_journal *journal;

    // This is called several times a second, and returns false to give up the attempt.
    bool (*keep_watch)(void *context);
    void *context;
} tw_restore_sources;

typedef struct {
    uint64_t weight_bytes;
    uint64_t state_bytes;
    uint64_t runs;

    // Why the attempt stopped, unless a session was halted or failed. `refuser` is set if a worker lacked the memory.
    tw_error error;
    tw_session *refuser;
} tw_restore_report;

// NULL when memory runs out. Release it with free(), once the sessions have been closed.
TW_MUST_CHECK tw_restore *tw_restore_new(const tw_restore_sources *sources);

// Begins an attempt, and clears the report. The next two functions then return false if it must be given up.
void tw_restore_begin(tw_restore *self);

// What a session on a worker holds from before the attempt.
typedef struct {
    uint64_t session_id;         // If the worker now has another, it holds nothing.
    const tw_manifest *manifest; // What a standby has given it; or NULL if it had all buffers.
} tw_holdings;

// Call this for each session that is not dormant. It waits for the devices to be announced.
TW_MUST_CHECK bool tw_restore_buffers(tw_restore *self, const tw_session *session, tw_holdings holdings);

// Fills the buffers and replays the journal, and returns once the devices have done it all. `unanswered` holds the
// program's reads and questions in its order. Each is taken out and queued again at its place in the replay.
TW_MUST_CHECK bool tw_restore_contents(tw_restore *self, tw_list *unanswered);

const tw_restore_report *tw_restore_last_report(const tw_restore *self);
