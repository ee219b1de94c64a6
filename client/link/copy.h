// Copies between remote devices, without the bytes passing through the client unless they must.
#pragma once

#include "client/link/stream.h"

// Takes effect at its place in both streams, and waits for neither. Only the first copy between two workers costs a
// wait, to learn whether one can reach the other. The regions have one size.
void tw_copy(tw_stream *from, const tw_region *source, tw_stream *to, const tw_region *target);

// For a rebuild, once every link has its new session.
void tw_copy_reopen_routes(tw_link *from);

// For the pump of the sending worker. False if that worker was asked for no such thing.
TW_MUST_CHECK bool tw_copy_learn_route(tw_link *from, const Tw__RouteState *state);
TW_MUST_CHECK bool tw_copy_relay(tw_link *from, const Tw__Envelope *delivery, const void *payload, size_t payload_size);
