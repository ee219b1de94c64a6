#include "worker/front/client_connection.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <string.h>

#include "core/memory.h"
#include "proto/backlog.h"

#define LONGEST_GRACE (3600 * TW_SECOND)

struct tw_client_connection {
    const tw_front_context *context;
    tw_peer peer;
    uint8_t resume_token[TW_TOKEN_BYTES];
    uint64_t attempt;
    int64_t grace;
    int64_t ended_at;
    tw_backlog backlog;
    tw_receipts receipts;
};

tw_client_connection *tw_client_connection_new(const tw_front_context *context) {
    tw_client_connection *self = tw_new(tw_client_connection);
    if (self) {
        self->context = context;
    }
    return self;
}

void tw_client_connection_free(tw_client_connection *self) {
    if (self) {
        tw_backlog_clear(&self->backlog);
        free(self);
    }
}

static void attach(tw_client_connection *self, const tw_peer *peer, const Tw__Hello *hello) {
    self->peer = *peer;
    self->attempt = hello->attempt;
    self->ended_at = 0;
}

void tw_client_connection_open(tw_client_connection *self, const tw_peer *peer, const Tw__Hello *hello) {
    tw_backlog_clear(&self->backlog);
    *self = (tw_client_connection){.context = self->context};
    if (hello->ticket.len == TW_TOKEN_BYTES) {
        memcpy(self->resume_token, hello->ticket.data, TW_TOKEN_BYTES);
        self->grace = TW_MIN(hello->grace_ms * TW_MILLISECOND, LONGEST_GRACE);
    }
    self->backlog.keeps = self->grace != 0;
    attach(self, peer, hello);
}

bool tw_client_connection_resume(tw_client_connection *self, const tw_peer *peer, const Tw__Hello *hello,
                                 tw_error *error) {
    attach(self, peer, hello);
    return tw_backlog_resume(&self->backlog, hello->received, error);
}

bool tw_client_connection_has_peer(const tw_client_connection *self, const tw_peer *peer) {
    return tw_peer_equals(&self->peer, peer);
}

bool tw_client_connection_has_token(const tw_client_connection *self, const Tw__Hello *hello) {
    return self->grace && hello->ticket.len == TW_TOKEN_BYTES &&
           CRYPTO_memcmp(hello->ticket.data, self->resume_token, TW_TOKEN_BYTES) == 0;
}

bool tw_client_connection_has_replaced(const tw_client_connection *self, const Tw__Hello *hello) {
    return hello->attempt <= self->attempt;
}

int64_t tw_client_connection_grace(const tw_client_connection *self) {
    return self->grace;
}

int64_t tw_client_connection_ended_at(const tw_client_connection *self) {
    return self->ended_at;
}

// ---- Receiving

bool tw_client_connection_note_receipt(tw_client_connection *self, const Tw__Envelope *envelope, tw_frames *frames) {
    return tw_receipts_note(&self->receipts, envelope, frames) && self->grace;
}

uint64_t tw_client_connection_received(const tw_client_connection *self) {
    return self->receipts.count;
}

bool tw_client_connection_acknowledge(tw_client_connection *self, uint64_t received, bool may_be_old, tw_error *error) {
    return (may_be_old && received <= self->backlog.forgotten) ||
           tw_backlog_acknowledge(&self->backlog, received, error);
}

// ---- Sending

// Only a send that fails shows that the connection has ended.
static bool note_outcome(tw_client_connection *self, bool was_sent) {
    if (!was_sent && errno == EHOSTUNREACH) {
        self->ended_at = self->context->runtime->now();
    }
    return was_sent;
}

bool tw_client_connection_tell(tw_client_connection *self, const Tw__Envelope *envelope) {
    return !self->ended_at && note_outcome(self, tw_port_tell(&self->context->port, &self->peer, envelope));
}

void tw_client_connection_beat(tw_client_connection *self, Tw__Heartbeat heartbeat) {
    heartbeat.received = tw_receipts_acknowledge(&self->receipts).received;
    tw_client_connection_tell(self, &TW_ENVELOPE(HEARTBEAT, heartbeat, &heartbeat));
}

void tw_client_connection_flush(tw_client_connection *self) {
    const tw_port *port = &self->context->port;
    for (tw_frames *frames; !self->ended_at && (frames = tw_backlog_next(&self->backlog)) &&
                            note_outcome(self, port->transport->send_to(port->listener, &self->peer, frames));) {
        tw_backlog_mark_sent(&self->backlog);
    }
}

bool tw_client_connection_send(tw_client_connection *self, const void *envelope, size_t envelope_size,
                               const void *payload, size_t payload_size, tw_error *error) {
    const bool added = tw_backlog_add(&self->backlog, envelope, envelope_size, payload, payload_size, error);
    tw_client_connection_flush(self);
    return added;
}

bool tw_client_connection_send_envelope(tw_client_connection *self, const Tw__Envelope *envelope, tw_error *error) {
    const bool added = tw_backlog_add_envelope(&self->backlog, envelope, error);
    tw_client_connection_flush(self);
    return added;
}

bool tw_client_connection_is_full(const tw_client_connection *self) {
    return tw_backlog_is_full(&self->backlog);
}

bool tw_client_connection_has_unsent(const tw_client_connection *self) {
    return self->backlog.unsent_count;
}
