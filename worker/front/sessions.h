// All sessions of a worker. This module admits clients, hands each message to its session, and ends them all when the
// worker stops. It never waits: its caller sleeps on the port and on the wake descriptors, and then lets it take a
// turn.
//
// States, which only next_state() in sessions.c decides:
//
//   SERVING    The worker admits clients.
//   DRAINING   It admits nobody, and its heartbeats ask the clients to move their work elsewhere. It serves them until
//              they have left. This can be undone.
//   STOPPING   It drains, but for eight seconds at most. A session whose client will not move in that time winds down:
//              it takes no more batches or Hellos, and is ended once it is idle or ten more seconds have passed.
//   QUITTING   It ends every session at once.
#pragma once

#include "worker/front/context.h"

typedef struct tw_sessions tw_sessions;

typedef struct {
    tw_front_context *context;
    tw_address advertised; // where other workers should connect; empty if that is where the client did
    bool takes_bypasses;   // They need real sockets.
    bool has_cache;

    // Fills in the part of a Status that is not about the sessions. It may be NULL.
    void (*report)(void *reporter, tw_report *report);
    void *reporter;
} tw_sessions_setup;

// Free them even if this fails.
TW_MUST_CHECK bool tw_sessions_new(tw_sessions **sessions, const tw_sessions_setup *setup, tw_error *error);

// No session may be left. Accepts NULL.
void tw_sessions_free(tw_sessions *self);

// Fails unless there are enough file descriptors to admit a client, with `more` to spare.
TW_MUST_CHECK bool tw_sessions_check_descriptors(size_t more, tw_error *error);

// What to wait for before the next turn: these descriptors, one for each session, and at most until `due`.
typedef struct {
    uint32_t count;
    int wake_fds[TW_MAX_CLIENTS];
    int64_t due;
} tw_sessions_wait;

tw_sessions_wait tw_sessions_next_wait(const tw_sessions *self);

// Takes the messages that have come to the port.
void tw_sessions_receive(tw_sessions *self);

// Lets each session do its work, and frees those that are over. The caller must have read the wake descriptors that
// were readable. `has_child_changed` says that a SIGCHLD may have come.
void tw_sessions_attend(tw_sessions *self, bool has_child_changed);

// Starts a drain, with a new number even if one is under way, or undoes it. A worker that is stopping ignores this.
void tw_sessions_drain(tw_sessions *self, bool undo);

// The first call gives the sessions time to move or to finish their work. A second one ends them at once.
void tw_sessions_stop(tw_sessions *self);
bool tw_sessions_are_stopping(const tw_sessions *self);
