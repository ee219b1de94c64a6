// An outage lasts from a worker's first trouble until its session is served again, and the log gets a line at each end.
// Within it, the worker is away until it is there and willing, or another has taken over. Any thread may call these.
#pragma once

#include "client/devices/table.h"
#include "client/worker_list.h"

typedef struct tw_outages tw_outages;

typedef struct {
    int64_t began;      // 0 if there is no outage
    int64_t away_since; // 0 if the worker is not away
    bool is_answering;  // It is away, but we have a new connection to it.
    bool is_drained;    // It is away because it refuses us until its drain is undone.
    bool has_own_fault; // More has happened to it than a broken route.
    tw_error cause;
} tw_outage;

// NULL when memory runs out. Release it with free().
TW_MUST_CHECK tw_outages *tw_outages_new(const tw_runtime *runtime, const tw_worker_list *spares);

tw_outage tw_outages_get(tw_outages *self, const tw_session *session);

// After a disconnect the session may still resume. After a loss it must be rebuilt.
void tw_outages_note_disconnect(tw_outages *self, tw_session *session, const tw_error *cause, int64_t silence);
void tw_outages_note_loss(tw_outages *self, tw_session *session, const tw_loss *loss);

// The cause then also says why the worker cannot be reached now.
void tw_outages_note_failed_dial(tw_outages *self, const tw_session *session, const tw_error *trouble);

void tw_outages_note_answer(tw_outages *self, const tw_session *session);
void tw_outages_note_return(tw_outages *self, const tw_session *session);

// Returns when the outage began, or 0 if there was none.
int64_t tw_outages_end(tw_outages *self, const tw_session *session);

typedef struct {
    char text[sizeof(tw_address) + 16];
} tw_whereabouts;

// Messages name a session by the address that the user gave. This is "" while it is there, and else "on ADDRESS" or "on
// the spare ADDRESS".
tw_whereabouts tw_outages_whereabouts(const tw_outages *self, tw_session *session);
