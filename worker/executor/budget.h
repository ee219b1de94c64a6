// How much of a device one client may take, given the caps and what all clients hold.
#pragma once

#include "worker/channel.h"
#include "worker/executor/devices.h"

typedef struct {
    const tw_offers *offers;
    tw_usage_table *usage_table;
    size_t client_slot;
    size_t device; // the worker's
} tw_budget;

// What clients that are away hold counts as free.
void tw_budget_measure(const tw_budget *budget, uint64_t *free_bytes, uint64_t *total_bytes);

// Books `size` bytes. Of two clients that race for the last bytes, at most one wins.
TW_MUST_CHECK bool tw_budget_take(const tw_budget *budget, uint64_t size);
void tw_budget_return(const tw_budget *budget, uint64_t size);

// Has the front end the session of one such client, and waits for its memory. False if none could help to find `size`.
TW_MUST_CHECK bool tw_budget_reclaim(const tw_budget *budget, uint64_t size, tw_channel *channel, size_t queue);
