// The other workers that may deliver to a session, because they have shown its session token.
#pragma once

#include "proto/transport.h"
#include "worker/front/incoming_bypasses.h"

typedef struct tw_senders tw_senders;

// NULL when memory runs out. Release it with free(). Reset it before its first use.
TW_MUST_CHECK tw_senders *tw_senders_new(const tw_port *port, const tw_incoming_bypasses *bypasses);

// Forgets them all, and makes a new token. Deliveries that are still under way are therefore turned down.
TW_MUST_CHECK bool tw_senders_reset(tw_senders *self, tw_error *error);
ProtobufCBinaryData tw_senders_token(tw_senders *self);

bool tw_senders_know_token(const tw_senders *self, ProtobufCBinaryData token);

// Echoes the probe, or returns false if it is not for this session.
bool tw_senders_admit(tw_senders *self, const tw_peer *peer, const Tw__Probe *probe);

bool tw_senders_has(tw_senders *self, const tw_peer *peer);

// Counts an envelope from one of them, and acknowledges it if the sender would otherwise have to wait.
void tw_senders_note_receipt(tw_senders *self, const tw_peer *peer, const Tw__Envelope *envelope, tw_frames *frames);

// Sends each a heartbeat.
void tw_senders_beat(tw_senders *self);
