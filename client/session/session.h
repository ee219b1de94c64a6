// A session is the client's relationship with one worker: a connection, and one stream of commands for each device.
// It knows nothing of other sessions or of recovery, and reports what it cannot deal with through callbacks.
//
// States, which only next_state() in session.c decides:
//
//   OPENING    It has said Hello, and waits for the Welcome of a new or rewound session on the worker.
//   OPEN       Requests are being sent.
//   RESUMING   The connection broke. It dials again, to carry on where that one ended.
//   HALTED     Its owner has stopped the I/O. Requests stay as they are until the owner takes them back.
//   DORMANT    It is empty and has no session on the worker, until its owner wakes it and starts it over.
//   FAILED     Requests are dropped and waits fail, for good.
//   CLOSED     It has failed, and has also said goodbye to the worker.
//
// Threads: the I/O lock guards the connection and the streams. An I/O thread holds it, except while it sleeps. A thread
// that flushes a few small requests takes the lock if it is free and sends them itself, which saves a hand-off on each
// token. Everything else is left to the I/O thread: replies must be taken while the program is busy, and large uploads
// should be read and hashed for all workers at once.
//
// Other threads only ever try the I/O lock, or take it once the I/O thread has ended. The I/O thread may therefore
// block while it holds that lock, as it does in dialling and in the callbacks.
#pragma once

#include "client/health.h"
#include "client/platform.h"
#include "client/session/bulletin.h"
#include "client/session/counts.h"
#include "client/session/handshake.h"
#include "client/session/queue.h"
#include "client/settings.h"

typedef struct tw_session tw_session;

typedef enum {
    TW_NOT_LOST,
    TW_LOST_CONTACT, // The worker cannot be reached, or is not fit to take over.
    TW_INTERRUPTED,  // Something outside ended the session.
    TW_CRASHED,      // The executor failed, perhaps because of the commands themselves.
} tw_loss_kind;

// Why the worker's side of a session is gone.
typedef struct {
    tw_loss_kind kind;
    tw_error cause;
    int64_t silence; // how long the worker has been silent
    bool is_drained; // It has refused us for that reason.
    bool is_route;   // It only reports a broken route, so the fault may well be the other worker's.
} tw_loss;

// Each of these gets the `context` of the setup. All but on_failure() are called by the I/O thread.
typedef struct {
    // The connection has broken or the executor stands still, after that much silence; or it carries on.
    void (*on_disconnect)(void *context, tw_session *session, const tw_error *cause, int64_t silence);
    void (*on_resume)(void *context, tw_session *session);

    // The worker's side of a resumable session is gone. Either halt the session and return true, or it fails.
    bool (*on_loss)(void *context, tw_session *session);

    // The worker has begun or ended a drain or a silence, as the bulletin shows.
    void (*on_bulletin)(void *context, tw_session *session);

    // It has failed. This is called once, by whichever thread found out, and must not wait for anything.
    void (*on_failure)(void *context, tw_session *session, const tw_error *failure);

    // The worker reports on a route, or wants a delivery relayed. Return false if it was asked for no such thing.
    bool (*on_route_state)(void *context, tw_session *session, const Tw__RouteState *state);
    bool (*on_delivery)(void *context, tw_session *session, const Tw__Envelope *delivery, const uint8_t *payload,
                        size_t payload_size);
} tw_session_callbacks;

typedef struct {
    uint32_t number; // from 1, and it also names the routes to this worker; 0 for a stand-in
    tw_address address;
    const char *ggml; // identifies the program's ggml
    bool is_resumable;
    const tw_settings *settings;
    tw_platform platform;
    const tw_session_callbacks *callbacks;
    void *context;
} tw_session_setup;

// Connects to `place`, and waits for the worker's Welcome. Its devices may still be starting. What `setup` points to
// must outlive the session.
TW_MUST_CHECK bool tw_session_open(tw_session **session, const tw_session_setup *setup, const tw_address *place,
                                   tw_error *error);

// Makes a halted session with the devices of `original`, and with callbacks of its own. Once it has been dialled and
// restarted, its worker is checked as the original's successor. It logs no failure.
TW_MUST_CHECK bool tw_session_new_stand_in(tw_session **session, const tw_session *original,
                                           const tw_session_callbacks *callbacks, void *context, tw_error *error);

// Fails the session without a word in the log, ends its thread and says goodbye. It can still be used, like any session
// that has failed. Disposing then waits for the goodbye to leave, and frees the connection.
void tw_session_close(tw_session *self);
void tw_session_dispose(tw_session *self);

// Does both, if they have not been done, and frees the rest. Accepts NULL.
void tw_session_free(tw_session *self);

// ---- What it is

uint32_t tw_session_number(const tw_session *self);
const tw_address *tw_session_address(const tw_session *self); // as the user gave it
tw_counts *tw_session_counts(tw_session *self);

// TW_TOKEN_BYTES that identify the worker on which it was opened, since two addresses may lead to one worker.
const uint8_t *tw_session_instance(const tw_session *self);

// These two change only between a restart and the announcement of the devices.
const tw_worker_info *tw_session_worker(const tw_session *self);
const char *tw_session_difference(const tw_session *self); // The first tw_stream_difference(), or NULL.

// The devices are those of the first worker that it had. tw_stream_info() says when their descriptions are valid.
uint32_t tw_session_device_count(const tw_session *self);
bool tw_session_is_described(const tw_session *self); // All those descriptions are valid.
tw_queue *tw_session_queue(const tw_session *self, uint32_t device);
const tw_remote_info *tw_session_device_info(const tw_session *self, uint32_t device);

// ---- What the worker and the client tell each other about themselves. Any thread may call these.

tw_bulletin *tw_session_bulletin(tw_session *self);

// Has what was changed in the bulletin sent soon.
void tw_session_send_bulletin(tw_session *self);

// ---- Sending. Any thread may call these, and none of them waits for the worker.

// The request is held until the next flush, or for a few milliseconds.
tw_queued tw_session_push(tw_session *self, uint32_t device, tw_request *request);
void tw_session_flush(tw_session *self);

// Sends an envelope that belongs to no stream.
void tw_session_post(tw_session *self, const Tw__Envelope *envelope, const void *payload, size_t payload_size);

// ---- Failing

// Logs the cause with the worker's address, and fails the session.
void tw_session_fail(tw_session *self, const tw_error *cause);
void tw_session_fail_for_memory(tw_session *self);

// Fails it with a failure that has been logged already, such as another session's.
void tw_session_share_failure(tw_session *self, const tw_error *failure);

// Returns false, with the cause, if the session has failed.
TW_MUST_CHECK bool tw_session_check(tw_session *self, tw_error *error);

// ---- Starting over. Any thread may halt a session. One thread then calls the other functions, in this order.

void tw_session_halt(tw_session *self);
bool tw_session_is_stopped(const tw_session *self); // It is halted, is dormant or has failed.

// Waits for the I/O thread of a stopped session to end.
void tw_session_join(tw_session *self);

// Empties the session as tw_stream_reset() does, and returns what it has lost.
tw_loss tw_session_reset(tw_session *self, tw_list *unanswered);

// The first says goodbye to the worker. The second makes the session a halted one again.
void tw_session_fall_dormant(tw_session *self);
void tw_session_wake(tw_session *self);
bool tw_session_is_dormant(const tw_session *self);

// Until it is dialled, the old connection stays open so that the worker keeps our buffers. Call this every second or so
// meanwhile, which also sends the bulletin. It fails if the worker has gone.
TW_MUST_CHECK bool tw_session_keep_in_touch(tw_session *self, tw_error *trouble);

// Each of two sessions that have been reset gets the other's worker, and its session there.
void tw_session_swap_workers(tw_session *self, tw_session *stand_in);

// Makes one try to connect to `place`, which may be another worker's address. The other function returns the last place
// that it connected to.
TW_MUST_CHECK bool tw_session_dial(tw_session *self, const tw_address *place, int64_t timeout, tw_error *error);
tw_address tw_session_place(tw_session *self);

// Opens a session on the new connection. `silence` is how much of the timeout has been used up. `needs` has the bytes
// that each device will hold, by which a worker chooses among its own devices.
void tw_session_restart(tw_session *self, int64_t silence, const uint64_t *needs);
