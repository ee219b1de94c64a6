// Turns the uploads of one stream into commands.
//
// A chunk of weights is first offered by its digest, and its bytes are sent only if the worker reports a miss:
//
//   offered --(the worker has them)--> done
//      `----(it reports a miss)------> missed --(they are sent)--> done
//
// The bytes of a missed chunk arrive later than its place in the stream. So while any chunk is offered or missed,
// nothing may pass it, except writes to other bytes.
#pragma once

#include "client/session/batch.h"
#include "client/session/counts.h"
#include "client/session/queue.h"

typedef struct tw_uploads tw_uploads;

// Finished uploads are retired from `queue`. `worker` is the worker's number. NULL when memory runs out.
TW_MUST_CHECK tw_uploads *tw_uploads_new(tw_queue *queue, uint32_t worker, tw_counts *counts);
void tw_uploads_free(tw_uploads *self);

// Whether any chunk is offered or missed; and whether any is missed.
bool tw_uploads_are_unsettled(const tw_uploads *self);
bool tw_uploads_have_missed(const tw_uploads *self);

// Call this for each new batch, before the next two functions.
void tw_uploads_begin_batch(tw_uploads *self);

// Adds the next chunk of the first request of `unsent`, if it may go now, and removes a request that has none left.
TW_MUST_CHECK bool tw_uploads_add_chunk(tw_uploads *self, tw_batch *batch, tw_list *unsent, bool worker_has_cache,
                                        bool *added, tw_error *error);

// Adds the bytes of as many missed chunks as fit.
TW_MUST_CHECK bool tw_uploads_add_missed(tw_uploads *self, tw_batch *batch, tw_error *error);

// Whether the batch holds offers, or weights are in flight. The worker should then reply to it.
bool tw_uploads_want_reply(const tw_uploads *self);

// The worker has consumed batches of this cost, which moves the progress bar.
void tw_uploads_note_credit(tw_uploads *self, uint64_t cost);

// The offers up to `sequence` that were not reported missing have been taken from the worker's disk.
void tw_uploads_settle(tw_uploads *self, uint64_t sequence);

// False if no offer has that number.
TW_MUST_CHECK bool tw_uploads_miss(tw_uploads *self, uint64_t sequence);

// Lets go of all chunks, because the worker's session has ended.
void tw_uploads_reset(tw_uploads *self);
