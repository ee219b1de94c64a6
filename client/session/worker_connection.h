// A session's connection to its worker, which can be replaced by a new one without losing or repeating a message.
// proto/backlog.h explains how. This module also judges when a connection has been silent for too long.
//
// Only one thread may use it at a time, except that another may send while one sleeps in tw_worker_connection_wait().
#pragma once

#include "client/platform.h"
#include "client/session/batch.h"
#include "client/session/counts.h"
#include "client/settings.h"

typedef struct tw_worker_connection tw_worker_connection;

// It starts without a connection. Free it even if this fails.
TW_MUST_CHECK bool tw_worker_connection_new(tw_worker_connection **self, tw_platform platform,
                                            const tw_settings *settings, tw_counts *counts, tw_error *error);

// Waits a moment for a goodbye that is still leaving. Accepts NULL.
void tw_worker_connection_free(tw_worker_connection *self);

// ---- Connecting

// Makes one try. If that succeeds, the new connection takes the place of the old one.
TW_MUST_CHECK bool tw_worker_connection_dial(tw_worker_connection *self, const tw_address *place, int64_t timeout,
                                             tw_error *error);

// Pauses, and then dials the same place once more. The time that this takes counts as silence.
TW_MUST_CHECK bool tw_worker_connection_redial(tw_worker_connection *self, int64_t pause, tw_error *error);

// The address that was dialled last with success.
const tw_address *tw_worker_connection_place(const tw_worker_connection *self);

typedef enum {
    TW_HELLO_PLAIN,     // for a session that ends with its connection
    TW_HELLO_RESUMABLE, // for one that outlives it; if the worker has our session still, it rewinds that one
    TW_HELLO_RESUME,    // to carry on where the last connection broke off
} tw_hello_kind;

// Completes `hello` and sends it. Returns when that was.
int64_t tw_worker_connection_say_hello(tw_worker_connection *self, tw_hello_kind kind, Tw__Hello hello);

// After the Welcome of a new session, this says whether messages must be kept until the worker has counted them.
void tw_worker_connection_set_resumable(tw_worker_connection *self, bool resumable);

// After the Welcome of a resumed session, this arranges to send again what the worker has not received.
TW_MUST_CHECK bool tw_worker_connection_resume(tw_worker_connection *self, uint64_t received, tw_error *error);

// How often in a row it has resumed with the same message still to be sent.
int tw_worker_connection_fruitless_resumes(const tw_worker_connection *self);

// Exchanges everything that ties the two to their sessions on the workers. Both must have been reset.
void tw_worker_connection_swap(tw_worker_connection *a, tw_worker_connection *b);

// Forgets all messages, because the session that they belong to has ended.
void tw_worker_connection_reset(tw_worker_connection *self);

// Tells the worker that the session is over, and disconnects.
void tw_worker_connection_say_goodbye(tw_worker_connection *self);

// ---- Messages

// Copies the message. Flushing then sends all that have been added, and the last `together` as one ZeroMQ message.
TW_MUST_CHECK bool tw_worker_connection_add(tw_worker_connection *self, tw_packed_message message, tw_error *error);
void tw_worker_connection_flush(tw_worker_connection *self, size_t together);

// Sends an envelope that is not counted, and so may be lost with the connection.
void tw_worker_connection_tell(tw_worker_connection *self, const Tw__Envelope *envelope);

// The count of the worker's messages, for a batch to acknowledge them with.
uint64_t tw_worker_connection_acknowledge(tw_worker_connection *self);

bool tw_worker_connection_has_input(tw_worker_connection *self);

// Sleeps until something may have come, the alarm rings, or it is time to check the silence. It gives up `lock`
// meanwhile.
void tw_worker_connection_wait(tw_worker_connection *self, tw_alarm *alarm, tw_mutex *lock);

// Passes the envelopes that have come to `handle`. It stops and fails when that does.
typedef bool tw_envelope_handler(void *context, const Tw__Envelope *envelope, const uint8_t *payload,
                                 size_t payload_size, tw_error *error);
TW_MUST_CHECK bool tw_worker_connection_receive(tw_worker_connection *self, tw_envelope_handler *handle, void *context,
                                                tw_error *error);

// This takes the place of receiving after a reset, because a connection that nobody reads would fill up, and the worker
// would take us for gone. It shows the envelopes to `handle` without counting them, and fails if the connection has
// ended or fallen silent.
TW_MUST_CHECK bool tw_worker_connection_skim(tw_worker_connection *self, tw_envelope_handler *handle, void *context,
                                             tw_error *trouble);

// ---- Silence

typedef enum {
    TW_CONNECTION_ALIVE,
    TW_CONNECTION_BROKEN,    // It has ended or fallen silent, and a new one may help.
    TW_CONNECTION_TIMED_OUT, // The worker has given no sign of life for as long as we wait.
} tw_connection_health;

// Call this after receiving. `can_redial` says whether a new connection could take this one's place.
// Unless the connection is alive, `trouble` says what is wrong.
tw_connection_health tw_worker_connection_check(tw_worker_connection *self, bool can_redial, tw_error *trouble);

// For how long the worker has given no sign of life. Time in which this process did not run does not count.
int64_t tw_worker_connection_silence(const tw_worker_connection *self);
void tw_worker_connection_set_silence(tw_worker_connection *self, int64_t silence);
