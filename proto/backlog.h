// What makes each message arrive exactly once over a series of connections. Both ends count the numbered envelopes. The
// sender keeps them until it has heard the receiver's count, and on a new connection sends again from that count.
#pragma once

#include "proto/socket.h"

#define TW_BACKLOG_BYTES (16 * TW_MIB) // at this cost, a worker waits for acknowledgements

// Starts zeroed, but for `keeps`.
typedef struct {
    bool keeps; // if not, there is only one connection, and an envelope is forgotten once sent
    tw_list entries;
    tw_item *unsent; // the first that has yet to go out on this connection
    size_t unsent_count;
    uint64_t forgotten; // how many came before the entries
    uint64_t cost;
} tw_backlog;

// Copies the frames.
TW_MUST_CHECK bool tw_backlog_add(tw_backlog *backlog, const void *envelope, size_t envelope_size, const void *payload,
                                  size_t payload_size, tw_error *error);
TW_MUST_CHECK bool tw_backlog_add_envelope(tw_backlog *backlog, const Tw__Envelope *envelope, tw_error *error);

// The first envelope that has yet to go out on this connection, or NULL. Once it has gone, mark it as sent.
tw_frames *tw_backlog_next(const tw_backlog *backlog);
void tw_backlog_mark_sent(tw_backlog *backlog);

// Both fail if the peer's count cannot be true. The second is for a new connection.
TW_MUST_CHECK bool tw_backlog_acknowledge(tw_backlog *backlog, uint64_t received, tw_error *error);
TW_MUST_CHECK bool tw_backlog_resume(tw_backlog *backlog, uint64_t received, tw_error *error);

// Counts from 0 again.
void tw_backlog_clear(tw_backlog *backlog);

static inline bool tw_backlog_is_full(const tw_backlog *backlog) {
    return backlog->unsent_count || backlog->cost >= TW_BACKLOG_BYTES;
}

// The receiver's side. Starts zeroed.
typedef struct {
    uint64_t count;
    uint64_t unacknowledged_cost;
} tw_receipts;

// Counts the envelope if it is of a numbered kind. True if the sender should not be left to wait for a heartbeat.
bool tw_receipts_note(tw_receipts *receipts, const Tw__Envelope *envelope, tw_frames *frames);

// The heartbeat that acknowledges them.
Tw__Heartbeat tw_receipts_acknowledge(tw_receipts *receipts);

// The silence after which a new connection is worth a try, since TCP can be slow to notice a dead one.
static inline int64_t tw_patience(int64_t timeout) {
    return TW_MIN(TW_MAX(timeout / 6, TW_SECOND), 5 * TW_SECOND);
}
