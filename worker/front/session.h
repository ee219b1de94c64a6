// One client as the front sees it: its line, its executor, and its routes to other workers.
//
//   OPEN <--> AWAY
//     `--------`--> ENDING --> OVER
//
// A client that gave a ticket is AWAY once its connection has ended, until it comes back, its grace runs out, or its
// memory is claimed. A session also ends when its client leaves or breaks a rule, or when its executor gives up or
// dies. While ENDING it takes no input, passes on what the executor had finished, and then tells the client why. It is
// OVER when that is done, the executor has been reaped and no route is dialling.
#pragma once

#include "proto/listener.h"
#include "worker/front/launcher.h"
#include "worker/front/vitals.h"

// What all sessions of a worker share.
typedef struct {
    tw_listener *listener;
    tw_launcher launcher;
    tw_keyring keyring;
    void *route_context;
    tw_tally tally;
} tw_surroundings;

typedef struct tw_session tw_session;

// Sends `welcome` with the session's part filled in, and starts the executor. `name` is for the log.
TW_MUST_CHECK bool tw_session_start(tw_session **session, tw_surroundings *surroundings, uint32_t client_slot,
                                    const tw_peer *client, const char *name, const Tw__Hello *hello,
                                    Tw__Welcome welcome, tw_error *error);

// Resumes or rewinds the session, if `hello` has its ticket and it is not ending; and returns whether so.
bool tw_session_take_back(tw_session *session, const tw_peer *client, const Tw__Hello *hello, Tw__Welcome welcome);

// Must be over.
void tw_session_free(tw_session *session);

// `reason` goes to the log and the client; it is NULL when the client has left.
void tw_session_end(tw_session *session, const char *reason);

// The same, for a reason that has nothing to do with the client's commands.
void tw_session_interrupt(tw_session *session, const char *reason);

bool tw_session_is_over(const tw_session *session);

// Whether the client has been sent the reason for the end, is still connected, and still has time to read it.
bool tw_session_awaits_hangup(const tw_session *session);

// Since when its client has been away; or 0.
int64_t tw_session_away_since(const tw_session *session);

// Whether the executor has finished all that it was given, and the client has been sent all of its output.
bool tw_session_is_idle(const tw_session *session);

bool tw_session_has_client(tw_session *session, const tw_peer *peer);

// Other workers may deliver to a session once they have shown its token.
bool tw_session_admit_sender(tw_session *session, const tw_peer *peer, const Tw__Probe *probe);
bool tw_session_has_sender(tw_session *session, const tw_peer *peer);

// Acts on an envelope from the client, or a delivery from a sender.
void tw_session_receive(tw_session *session, const tw_peer *peer, const Tw__Envelope *envelope, tw_frames *frames);

// Readable when the session wants tw_session_transfer().
int tw_session_wake_fd(const tw_session *session);

// Moves records in both directions, and returns when it wants to be called again at the latest.
int64_t tw_session_transfer(tw_session *session, bool was_woken);

// Whenever a child process has changed state.
void tw_session_watch_executor(tw_session *session);

// Once per heartbeat interval.
void tw_session_tick(tw_session *session);
