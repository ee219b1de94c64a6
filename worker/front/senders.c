#include "worker/front/senders.h"

#include <openssl/crypto.h>

#include "core/memory.h"
#include "proto/backlog.h"

typedef struct {
    tw_peer peer;
    uint32_t number; // 0 if its route ends with its connection
    uint64_t attempt;
    tw_receipts receipts;
} sender;

struct tw_senders {
    const tw_port *port;
    const tw_incoming_bypasses *bypasses;
    uint8_t token[TW_TOKEN_BYTES];
    sender all[TW_MAX_WORKERS];
    size_t count;
};

tw_senders *tw_senders_new(const tw_port *port, const tw_incoming_bypasses *bypasses) {
    tw_senders *self = tw_new(tw_senders);
    if (self) {
        self->port = port;
        self->bypasses = bypasses;
    }
    return self;
}

bool tw_senders_reset(tw_senders *self, tw_error *error) {
    self->count = 0;
    return tw_random_bytes(self->token, TW_TOKEN_BYTES, error);
}

ProtobufCBinaryData tw_senders_token(tw_senders *self) {
    return (ProtobufCBinaryData){TW_TOKEN_BYTES, self->token};
}

static sender *find_or_add(tw_senders *self, uint32_t number) {
    for (size_t i = 0; number && i < self->count; i++) {
        if (self->all[i].number == number) {
            return &self->all[i];
        }
    }
    if (self->count == TW_COUNT(self->all)) {
        return NULL;
    }
    self->all[self->count] = (sender){.number = number};
    return &self->all[self->count++];
}

bool tw_senders_know_token(const tw_senders *self, ProtobufCBinaryData token) {
    return token.len == TW_TOKEN_BYTES && CRYPTO_memcmp(token.data, self->token, TW_TOKEN_BYTES) == 0;
}

static void beat(const tw_senders *self, sender *to) {
    tw_bypass_report report;
    tw_incoming_bypasses_report(self->bypasses, &report);
    Tw__Heartbeat heartbeat = tw_receipts_acknowledge(&to->receipts);
    heartbeat.n_bypass_attempts = heartbeat.n_bypass_accepted = report.count;
    heartbeat.bypass_attempts = report.attempts;
    heartbeat.bypass_accepted = report.accepted;
    tw_port_tell(self->port, &to->peer, &TW_ENVELOPE(HEARTBEAT, heartbeat, &heartbeat));
}

// A heartbeat follows the echo at once, because a bypass from that sender may be open already.
bool tw_senders_admit(tw_senders *self, const tw_peer *peer, const Tw__Probe *probe) {
    sender *admitted = tw_senders_know_token(self, probe->token) ? find_or_add(self, probe->sender) : NULL;
    if (!admitted || probe->attempt < admitted->attempt) {
        return false;
    }
    admitted->peer = *peer;
    admitted->attempt = probe->attempt;
    Tw__Probe echo = TW__PROBE__INIT;
    echo.token = probe->token;
    echo.received = admitted->receipts.count;
    tw_port_tell(self->port, peer, &TW_ENVELOPE(PROBE, probe, &echo));
    beat(self, admitted);
    return true;
}

static sender *find(tw_senders *self, const tw_peer *peer) {
    for (size_t i = 0; i < self->count; i++) {
        if (tw_peer_equals(&self->all[i].peer, peer)) {
            return &self->all[i];
        }
    }
    return NULL;
}

bool tw_senders_has(tw_senders *self, const tw_peer *peer) {
    return find(self, peer) != NULL;
}

void tw_senders_note_receipt(tw_senders *self, const tw_peer *peer, const Tw__Envelope *envelope, tw_frames *frames) {
    sender *from = find(self, peer);
    if (from && tw_receipts_note(&from->receipts, envelope, frames) && from->number) {
        beat(self, from);
    }
}

void tw_senders_beat(tw_senders *self) {
    for (size_t i = 0; i < self->count; i++) {
        beat(self, &self->all[i]);
    }
}
