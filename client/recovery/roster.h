// The roster says which sessions hold state. Only those take part in checkpoints and rebuilds, and only their workers
// are waited for. Every function needs the submit lock.
//
// Invariant: a session that holds no state has no buffer or program in the last checkpoint, and no entry in the
// journal. The reverse need not be true, since one that has freed everything holds state until the next checkpoint.
#pragma once

#include "client/recovery/checkpoint.h"

// Starts zeroed. Both go by session.
typedef struct {
    bool holds_state[TW_MAX_WORKERS + 1];
    uint64_t last_recorded[TW_MAX_WORKERS + 1]; // a serial
} tw_roster;

void tw_roster_note_entry(tw_roster *self, const tw_session *session, uint64_t serial);

// From now on the session counts as holding state, at least until the next checkpoint.
void tw_roster_enlist(tw_roster *self, const tw_session *session);

// Call this for a session that has no outage, when a checkpoint that began after `cut_serial` is complete.
void tw_roster_review(tw_roster *self, const tw_device_table *devices, const tw_session *session,
                      const tw_checkpoints *checkpoints, uint64_t cut_serial);

// Whether it holds state, or the program waits for an answer or a description from it.
bool tw_roster_is_needed(const tw_roster *self, const tw_session *session);

// Whether it is dormant, or has been halted in order to be.
bool tw_roster_is_sitting_out(const tw_roster *self, tw_session *session);
