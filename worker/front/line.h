// A session's line to its client. If the client gave a ticket, the line outlives its connection for a grace period.
#pragma once

#include "proto/backlog.h"
#include "proto/listener.h"

typedef struct {
    tw_listener *listener;
    tw_peer peer;
    uint8_t ticket[TW_TOKEN_BYTES];
    uint64_t attempt;
    int64_t grace;      // 0 without a ticket
    int64_t dropped_at; // 0 while connected
    tw_backlog backlog; // add to it, then flush
    tw_receipts receipts;
} tw_line;

// Counts from 0, on the connection that `hello` came through. The line is zeroed, or was opened before.
void tw_line_open(tw_line *line, tw_listener *listener, const tw_peer *peer, const Tw__Hello *hello);

// Carries on through a new connection. Tell the client the receipts, then flush.
TW_MUST_CHECK bool tw_line_resume(tw_line *line, const tw_peer *peer, const Tw__Hello *hello, tw_error *error);

bool tw_line_has_ticket(const tw_line *line, const Tw__Hello *hello);

// For envelopes that are not numbered. False if there is no connection, or no room.
bool tw_line_tell(tw_line *line, const Tw__Envelope *envelope);

// Sends as much of the backlog as there is room for.
void tw_line_flush(tw_line *line);

void tw_line_beat(tw_line *line, bool suspended);
