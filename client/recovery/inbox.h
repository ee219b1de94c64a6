// The inbox holds the requests that the program has submitted and the checkpointer has yet to record. Every function
// needs the submit lock, unless it says otherwise.
#pragma once

#include "client/session/request.h"

// Starts zeroed.
typedef struct {
    tw_request *first, *last;
    uint64_t bytes; // These two also count the requests that have been taken, until they are settled.
    uint64_t weight_bytes;
} tw_inbox;

// Holds the request.
void tw_inbox_add(tw_inbox *self, tw_request *request);

// The checkpointer looks for new requests now and then, so that a token never pays for waking it. The first function
// says that there is too much to wait for that, and the second that the program should wait for the checkpointer.
bool tw_inbox_is_urgent(const tw_inbox *self);
bool tw_inbox_is_full(const tw_inbox *self);

// Moves all requests to an inbox of the caller's. Once it has emptied that, it settles it, which gives the room back.
tw_inbox tw_inbox_take(tw_inbox *self);
void tw_inbox_settle(tw_inbox *self, const tw_inbox *taken);

// The caller must release the request. NULL after the last. For an inbox that was taken, this needs no lock.
tw_request *tw_inbox_pop(tw_inbox *self);
