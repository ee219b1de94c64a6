// Acts on what a worker sends, on the pump's thread. A worker is trusted no further than the memory that was asked for.
#pragma once

#include "client/link/link.h"

// False if the envelope ends the session, or breaks the protocol.
TW_MUST_CHECK bool tw_inbound_handle(tw_link *link, const Tw__Envelope *envelope, const uint8_t *payload,
                                     size_t payload_size, tw_error *error);

static inline bool tw_broke_protocol(tw_error *error, const char *how) {
    return tw_fail(error, TW_INVALID, "it broke the protocol: %s", how);
}
