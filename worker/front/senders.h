// The other workers that may deliver to a session, because they have shown its token.
#pragma once

#include "proto/backlog.h"
#include "proto/listener.h"

typedef struct {
    tw_peer peer;
    uint32_t number; // 0 if its route ends with its connection
    uint64_t attempt;
    tw_receipts receipts;
} tw_sender;

typedef struct {
    tw_listener *listener;
    uint8_t token[TW_TOKEN_BYTES];
    tw_sender all[TW_MAX_WORKERS];
    size_t count;
} tw_senders;

// Forgets them all, and makes a new token.
TW_MUST_CHECK bool tw_senders_reset(tw_senders *senders, tw_listener *listener, tw_error *error);

// Echoes the probe, or returns false if it is not for this session.
bool tw_senders_admit(tw_senders *senders, const tw_peer *peer, const Tw__Probe *probe);

// NULL for a stranger.
tw_sender *tw_senders_find(tw_senders *senders, const tw_peer *peer);

void tw_senders_beat(tw_senders *senders, tw_sender *sender);
