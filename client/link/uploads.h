// Turns uploads into commands, on the pump's thread.
//
// A chunk of weights is first offered by its digest, and sent only if the worker reports a miss. Its bytes then arrive
// later than its place in the stream, so until every offer is settled nothing else may pass, except writes to other
// bytes.
#pragma once

#include "client/link/batch.h"

static inline bool tw_uploads_unsettled(const tw_stream *stream) {
    return stream->offered.count || stream->missed.count;
}

// Adds the next chunk of the stream's first unsent request, if it may go now.
TW_MUST_CHECK bool tw_uploads_add_chunk(tw_batch *batch, bool *added, tw_error *error);

// Adds the bytes of missed chunks, as many as fit.
TW_MUST_CHECK bool tw_uploads_add_missed(tw_batch *batch, tw_error *error);

// Offers up to `sequence` that were not reported missing have been taken from the worker's disk.
void tw_uploads_settle(tw_stream *stream, uint64_t sequence);

// False if no offer has that number.
TW_MUST_CHECK bool tw_uploads_miss(tw_stream *stream, uint64_t sequence);

// For a stream that is emptied: lets go of the chunks.
void tw_uploads_abandon(tw_stream *stream);
