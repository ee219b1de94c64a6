// Reads into the program's memory, which is written only once the program waits for them. llama.cpp frees its output
// buffer with reads outstanding, counting on a GPU's pinned memory to wait. So bytes that come early are set aside, and
// those that nobody ever waits for are dropped.
#pragma once

#include "client/link/stream.h"

#define TW_LOST_READ UINT64_MAX // a ticket that never comes up

// Whoever will wait for some reads. Under the link's lock. Readers are reused and never freed, so that late replies and
// old events always find theirs.
struct tw_reader {
    tw_item item;
    uint64_t awaited;   // the highest ticket waited for
    uint64_t abandoned; // the highest ticket of its earlier users
    tw_list set_aside;
};

// NULL when memory runs out.
TW_MUST_CHECK tw_reader *tw_reader_open(tw_stream *stream);
void tw_reader_close(tw_stream *stream, tw_reader *reader);

// Returns a ticket. `into` is filled when the reader's wait for this ticket, or a later one, succeeds. Without a
// reader, the caller must wait at once.
uint64_t tw_stream_read(tw_stream *stream, tw_reader *reader, const tw_region *region, void *into);
TW_MUST_CHECK bool tw_stream_await_read(tw_stream *stream, tw_reader *reader, uint64_t ticket, tw_error *error);

// For the pump: the next bytes of the stream's oldest unfinished read.
TW_MUST_CHECK bool tw_read_take(tw_stream *stream, tw_request *request, const uint8_t *bytes, size_t size,
                                tw_error *error);
