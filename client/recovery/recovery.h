// Rebuilds the workers' state when a session is lost. docs/recovery.md has the states and the invariants.
//
// One thread, the keeper, does all the work. The program's threads only pass through a gate, where their requests are
// put in order and shared with the keeper. Until tw_recovery_start(), none of these functions does anything.
#pragma once

#include "client/link/stream.h"
#include "core/model_listing.h"

// Before the first link is opened.
TW_MUST_CHECK bool tw_recovery_start(const tw_settings *settings, tw_model_lister *list_model, tw_error *error);

// At exit. A rebuild under way is given up.
void tw_recovery_stop(void);

bool tw_recovery_is_on(void);
bool tw_recovery_is_rebuilding(void);

// The gate, which is shut during a rebuild. Whoever is inside must wait for nothing.
void tw_recovery_enter(void);
void tw_recovery_leave(void);

// Inside the gate: a link has been opened; a request is about to be queued.
void tw_recovery_adopt(tw_link *link);
void tw_recovery_record(tw_stream *stream, tw_request *request);

// For pumps: an allocation has succeeded; a Fetch has ended; a link is lost. The last halts all links, or returns
// false.
void tw_recovery_record_outcome(tw_request *question);
void tw_recovery_wake(void);
TW_MUST_CHECK bool tw_recovery_request_rebuild(void);
