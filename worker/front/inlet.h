// The front's end of a ring into an executor. What does not fit waits here, so that the front never blocks.
#pragma once

#include "core/list.h"
#include "worker/ring.h"

typedef struct {
    tw_ring *ring;
    uint64_t limit; // on the cost of what waits; a peer that passes it has ignored its window
    tw_list waiting;
    uint64_t cost;
} tw_inlet;

TW_MUST_CHECK bool tw_inlet_put(tw_inlet *inlet, const void *envelope, size_t envelope_size, const void *payload,
                                size_t payload_size, tw_error *error);

// Moves what now fits into the ring, and returns whether anything did.
bool tw_inlet_advance(tw_inlet *inlet);

void tw_inlet_clear(tw_inlet *inlet);
