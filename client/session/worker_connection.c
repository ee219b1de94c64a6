#include "client/session/worker_connection.h"

#include <string.h>

#include "core/memory.h"
#include "proto/backlog.h"

#define GOODBYE_TIME (200 * TW_MILLISECOND)
#define MESSAGES_PER_TURN 64

#define LOST "the connection was lost: the worker was stopped, or the network failed"
#define SILENT "the connection has fallen silent"

struct tw_worker_connection {
    const tw_runtime *runtime;
    const tw_transport *transport;
    const tw_settings *settings;
    tw_counts *counts;
    void *context;
    uint8_t resume_token[TW_TOKEN_BYTES];
    uint64_t attempt;

    tw_address place;
    tw_connection connection;
    bool is_spent; // The connection has ended, and all that came through it has been received.
    tw_backlog backlog;
    tw_receipts receipts;
    tw_arena arena;

    int64_t silence;
    bool is_executor_suspended;
    int64_t quiet;    // since anything came through this connection, even a heartbeat that is no sign of life
    int64_t patience; // the quiet after which another connection is tried
    int64_t skimmed_at;
    uint64_t receipts_when_dialled;
    uint64_t resumed_at; // how many messages the worker had received when we last resumed
    int fruitless_resumes;
};

bool tw_worker_connection_new(tw_worker_connection **created, tw_platform platform, const tw_settings *settings,
                              tw_counts *counts, tw_error *error) {
    tw_worker_connection *self = *created = tw_new(tw_worker_connection);
    if (!self) {
        return tw_fail_memory(error);
    }
    self->runtime = platform.runtime;
    self->transport = platform.transport;
    self->settings = settings;
    self->counts = counts;
    self->patience = tw_patience(settings->timeout);
    return tw_random_bytes(self->resume_token, sizeof self->resume_token, error) &&
           self->transport->open_context(&self->context, error);
}

void tw_worker_connection_free(tw_worker_connection *self) {
    if (self) {
        self->transport->disconnect(&self->connection);
        self->transport->close_context(self->context);
        tw_backlog_clear(&self->backlog);
        tw_arena_free(&self->arena);
        free(self);
    }
}

// ---- Connecting

bool tw_worker_connection_dial(tw_worker_connection *self, const tw_address *place, int64_t timeout, tw_error *error) {
    tw_keyring keyring;
    tw_connection connection;
    if (!tw_settings_load_keys(self->settings, &keyring, error) ||
        !self->transport->connect(&connection, self->context, place, &keyring, 0, timeout, error)) {
        return false;
    }
    self->transport->disconnect(&self->connection);
    self->connection = connection;
    self->is_spent = false;
    self->quiet = 0;
    memmove(&self->place, place, sizeof *place);
    return true;
}

bool tw_worker_connection_redial(tw_worker_connection *self, int64_t pause, tw_error *error) {
    const int64_t start = self->runtime->now(), left = self->settings->timeout - self->silence;
    self->runtime->sleep(pause);
    const bool dialled = tw_worker_connection_dial(self, &self->place, TW_MIN(left, TW_REDIAL_TIMEOUT), error);
    self->silence += TW_MIN(self->runtime->now() - start, 2 * TW_REDIAL_TIMEOUT);
    self->receipts_when_dialled = self->receipts.count;
    return dialled;
}

const tw_address *tw_worker_connection_place(const tw_worker_connection *self) {
    return &self->place;
}

int64_t tw_worker_connection_say_hello(tw_worker_connection *self, tw_hello_kind kind, Tw__Hello hello) {
    hello.protocol = TW_PROTOCOL;
    hello.release = TW_VERSION;
    hello.compute_limit_ms = (uint32_t)((self->settings->compute_timeout + TW_MILLISECOND - 1) / TW_MILLISECOND);
    if (kind != TW_HELLO_PLAIN) {
        hello.ticket = (ProtobufCBinaryData){TW_TOKEN_BYTES, self->resume_token};
        hello.can_move = true;
        hello.attempt = ++self->attempt;
        hello.grace_ms = (uint32_t)((self->settings->timeout + TW_REDIAL_TIMEOUT) / TW_MILLISECOND);
        hello.resume = kind == TW_HELLO_RESUME;
        hello.received = self->receipts.count;
    }
    const int64_t now = self->runtime->now();
    self->counts->messages += tw_transport_tell(self->transport, &self->connection, &TW_ENVELOPE(HELLO, hello, &hello));
    return now;
}

void tw_worker_connection_set_resumable(tw_worker_connection *self, bool resumable) {
    self->backlog.keeps = resumable;
}

bool tw_worker_connection_resume(tw_worker_connection *self, uint64_t received, tw_error *error) {
    if (!tw_backlog_resume(&self->backlog, received, error)) {
        return false;
    }
    const bool is_fruitless = self->backlog.unsent_count && received == self->resumed_at;
    self->fruitless_resumes = is_fruitless ? self->fruitless_resumes + 1 : 0;
    self->resumed_at = received;
    return true;
}

int tw_worker_connection_fruitless_resumes(const tw_worker_connection *self) {
    return self->fruitless_resumes;
}

void tw_worker_connection_swap(tw_worker_connection *a, tw_worker_connection *b) {
    const tw_worker_connection first = *a, second = *b;
    *a = second;
    *b = first;
    a->counts = first.counts;
    b->counts = second.counts;
}

void tw_worker_connection_reset(tw_worker_connection *self) {
    tw_backlog_clear(&self->backlog);
    // A worker that has said nothing yet may still be starting, so the patience that has grown is kept for it.
    self->patience = self->receipts.count ? tw_patience(self->settings->timeout) : self->patience;
    self->receipts = (tw_receipts){0};
    self->receipts_when_dialled = self->resumed_at = 0;
    self->fruitless_resumes = 0;
    self->is_executor_suspended = false;
    self->skimmed_at = self->runtime->now();
}

void tw_worker_connection_say_goodbye(tw_worker_connection *self) {
    const Tw__Envelope goodbye = TW_ENVELOPE(GOODBYE, goodbye, &(Tw__Nothing)TW__NOTHING__INIT);
    if (self->connection.socket && tw_transport_tell(self->transport, &self->connection, &goodbye)) {
        self->transport->linger(&self->connection, GOODBYE_TIME);
    }
    self->transport->disconnect(&self->connection);
}

// ---- Messages

bool tw_worker_connection_add(tw_worker_connection *self, tw_packed_message message, tw_error *error) {
    self->counts->bytes_sent += message.envelope_size + message.payload_size;
    return tw_backlog_add(&self->backlog, message.envelope, message.envelope_size, message.payload,
                          message.payload_size, error);
}

// A send fails only once the connection has ended, and the worker's last message may then tell why. So this leaves it
// to the receiving side to report the end.
void tw_worker_connection_flush(tw_worker_connection *self, size_t together) {
    for (tw_frames *frames; (frames = tw_backlog_next(&self->backlog)); tw_backlog_mark_sent(&self->backlog)) {
        const bool more = self->backlog.unsent_count > 1 && self->backlog.unsent_count <= together;
        if (!self->transport->send(&self->connection, frames, more)) {
            return;
        }
        self->counts->messages += !more;
    }
}

void tw_worker_connection_tell(tw_worker_connection *self, const Tw__Envelope *envelope) {
    if (self->connection.socket) {
        tw_transport_tell(self->transport, &self->connection, envelope);
    }
}

uint64_t tw_worker_connection_acknowledge(tw_worker_connection *self) {
    return self->backlog.keeps ? tw_receipts_acknowledge(&self->receipts).received : 0;
}

bool tw_worker_connection_has_input(tw_worker_connection *self) {
    return self->transport->has_input(&self->connection);
}

void tw_worker_connection_wait(tw_worker_connection *self, tw_alarm *alarm, tw_mutex *lock) {
    if (tw_worker_connection_has_input(self) || self->transport->has_ended(&self->connection)) {
        return;
    }
    const int64_t start = self->runtime->now();
    const int64_t nap = TW_MIN(TW_HEARTBEAT_INTERVAL, TW_MAX(self->settings->timeout - self->silence, 0));
    tw_unlock(lock);
    self->transport->wait(&self->connection, alarm, start + nap);
    tw_lock(lock);
    // If the sleep took longer than it should have, this process was suspended or the machine slept.
    const int64_t slept = TW_MIN(self->runtime->now() - start, nap + TW_MILLISECOND);
    self->silence += slept;
    self->quiet += slept;
}

// A heartbeat that is lost with its connection does no harm, because the next Hello has the same count.
static void note_receipt(tw_worker_connection *self, const Tw__Envelope *envelope, tw_frames *frames) {
    const bool is_heartbeat = envelope->body_case == TW__ENVELOPE__BODY_HEARTBEAT;
    self->is_executor_suspended = is_heartbeat && envelope->heartbeat->suspended;
    self->silence = self->is_executor_suspended ? self->silence : 0;
    self->quiet = 0;
    if (tw_receipts_note(&self->receipts, envelope, frames) || (is_heartbeat && self->receipts.unacknowledged_cost)) {
        Tw__Heartbeat heartbeat = tw_receipts_acknowledge(&self->receipts);
        if (self->backlog.keeps) {
            tw_transport_tell(self->transport, &self->connection, &TW_ENVELOPE(HEARTBEAT, heartbeat, &heartbeat));
        }
    }
}

bool tw_worker_connection_receive(tw_worker_connection *self, tw_envelope_handler *handle, void *context,
                                  tw_error *error) {
    tw_frames frames;
    tw_frames_init(&frames);
    bool going = true;
    size_t taken = 0;
    for (; going && taken < MESSAGES_PER_TURN && self->transport->receive(&self->connection, &frames); taken++) {
        const size_t payload_size = zmq_msg_size(&frames.payload);
        self->counts->bytes_received += zmq_msg_size(&frames.envelope) + payload_size;
        const Tw__Envelope *envelope = tw_frames_decode(&frames, &self->arena, error);
        const bool acknowledges =
            envelope && envelope->body_case == TW__ENVELOPE__BODY_HEARTBEAT && self->backlog.keeps;
        going = envelope &&
                (!acknowledges || tw_backlog_acknowledge(&self->backlog, envelope->heartbeat->received, error)) &&
                handle(context, envelope, zmq_msg_data(&frames.payload), payload_size, error);
        if (going) {
            note_receipt(self, envelope, &frames);
        }
    }
    tw_frames_close(&frames);
    // The end is looked at first, because a last message may arrive between the two questions.
    self->is_spent = !taken && self->transport->has_ended(&self->connection) && !tw_worker_connection_has_input(self);
    return going;
}

// ---- Silence

// The bytes of a message that is still crossing a slow link are a sign of life too.
static void notice_partial_message(tw_worker_connection *self) {
    if (self->quiet < 2 * TW_HEARTBEAT_INTERVAL) {
        return;
    }
    const int64_t quiet = self->transport->quiet_time(&self->connection);
    if (quiet < self->quiet - TW_HEARTBEAT_INTERVAL) {
        self->quiet = quiet;
        self->silence = self->is_executor_suspended ? self->silence : quiet;
    }
}

tw_connection_health tw_worker_connection_check(tw_worker_connection *self, bool can_redial, tw_error *trouble) {
    notice_partial_message(self);
    const int64_t limit = self->settings->timeout;
    const bool is_late = self->silence >= limit;
    if (self->is_spent) {
        tw_error_set(trouble, TW_UNAVAILABLE, LOST);
        return TW_CONNECTION_BROKEN;
    }
    if (can_redial && (self->quiet >= self->patience || (is_late && !self->is_executor_suspended))) {
        // A worker that is slow to start, or a proxy that passes on only whole messages, looks silent too. So the
        // patience grows with each new connection through which nothing has arrived.
        self->patience *= self->receipts.count == self->receipts_when_dialled ? 2 : 1;
        tw_error_set(trouble, TW_UNAVAILABLE, SILENT);
        return TW_CONNECTION_BROKEN;
    }
    if (is_late) {
        tw_error_set(trouble, TW_UNAVAILABLE, "%s for %g s (TENSORWIRE_TIMEOUT)",
                     self->is_executor_suspended ? "its executor has been suspended" : "no sign of life",
                     (double)limit / (double)TW_SECOND);
        return TW_CONNECTION_TIMED_OUT;
    }
    return TW_CONNECTION_ALIVE;
}

bool tw_worker_connection_skim(tw_worker_connection *self, tw_envelope_handler *handle, void *context,
                               tw_error *trouble) {
    if (!self->connection.socket) {
        return true;
    }
    const bool has_ended = self->transport->has_ended(&self->connection);
    tw_frames frames;
    tw_frames_init(&frames);
    size_t taken = 0;
    for (; taken < MESSAGES_PER_TURN && self->transport->receive(&self->connection, &frames); taken++) {
        const Tw__Envelope *envelope = tw_frames_decode(&frames, &self->arena, trouble);
        if (envelope) {
            (void)handle(context, envelope, zmq_msg_data(&frames.payload), zmq_msg_size(&frames.payload), trouble);
        }
    }
    tw_frames_close(&frames);
    // A dial may come between two calls. If more time than that has passed, this machine slept.
    const int64_t now = self->runtime->now();
    self->quiet = taken ? 0 : self->quiet + TW_MIN(now - self->skimmed_at, TW_REDIAL_TIMEOUT);
    self->skimmed_at = now;
    notice_partial_message(self);
    return (!has_ended || tw_fail(trouble, TW_UNAVAILABLE, LOST)) &&
           (self->quiet < self->patience || tw_fail(trouble, TW_UNAVAILABLE, SILENT));
}

int64_t tw_worker_connection_silence(const tw_worker_connection *self) {
    return self->silence;
}

void tw_worker_connection_set_silence(tw_worker_connection *self, int64_t silence) {
    self->silence = silence;
}
