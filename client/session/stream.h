// A stream is the ordered flow of commands to one device of a worker. It packs the requests of the device's queue into
// batches, and matches the worker's replies with them. While the session's I/O thread runs, its functions need the I/O
// lock, except the first two accessors.
//
// Invariants:
// - Commands are numbered from 1 without a gap, and the worker executes them in that order. Replies therefore come in
//   order too, and each result belongs to the oldest request that still awaits one.
// - Commands use the first device's numbers for ops and types. A successor with other lists first gets a Renumber.
// - Batches in flight cost less than TW_WINDOW_BYTES plus one batch, so the worker never has to refuse one.
// - A worker is trusted no further than the memory that was asked for. A reply that does not fit the requests breaks
//   the protocol.
#pragma once

#include "client/session/batch.h"
#include "client/session/counts.h"
#include "client/session/handshake.h"
#include "client/session/queue.h"

typedef struct tw_stream tw_stream;

// `worker` is the worker's number, and `device` the index of the device there. NULL when memory runs out.
TW_MUST_CHECK tw_stream *tw_stream_new(const tw_runtime *runtime, uint32_t worker, uint32_t device, tw_counts *counts);
void tw_stream_free(tw_stream *self);

// Makes a new stream describe that device, so that the first device to serve it is checked as a successor. Some
// other stream must still describe the device. From now on the two share their demands, and either may go first.
void tw_stream_inherit(tw_stream *self, const tw_remote_info *info);

tw_queue *tw_stream_queue(const tw_stream *self);

// The device as it first described itself. This is valid and constant once TW_FENCE_DESCRIBED has been reached.
const tw_remote_info *tw_stream_info(const tw_stream *self);

// Says why the device that serves the stream now may compute other bits than the first one did, or returns NULL.
const char *tw_stream_difference(const tw_stream *self);

// Fails with TW_UNSUPPORTED if the device cannot take the place of the one that the stream has had.
TW_MUST_CHECK bool tw_stream_take_ready(tw_stream *self, const Tw__Ready *ready, const char *address, tw_error *error);

// Fills the batch from the queue, as far as the order and the window allow. It may stay empty.
TW_MUST_CHECK bool tw_stream_fill(tw_stream *self, tw_batch *batch, const tw_worker_info *worker, tw_error *error);

// Packs a batch that is not empty, and counts it against the window. `received` acknowledges the worker's messages.
tw_packed_message tw_stream_seal(tw_stream *self, tw_batch *batch, const tw_worker_info *worker, uint64_t received);

// Whether requests that it has taken from the queue are still waiting to be sent.
bool tw_stream_has_unsent(const tw_stream *self);

TW_MUST_CHECK bool tw_stream_take_reply(tw_stream *self, const Tw__Reply *reply, const uint8_t *payload,
                                        size_t payload_size, tw_error *error);

// Empties the stream and its queue, for a new session on the worker. Reads and questions that have not been answered
// are moved to `unanswered`, unless that is NULL.
void tw_stream_reset(tw_stream *self, tw_list *unanswered);
