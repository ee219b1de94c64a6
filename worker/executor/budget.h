// How much of a device one client may take, given the caps and what all clients hold.
#pragma once

#include "worker/executor/devices.h"

typedef struct {
    const tw_offers *offers;
    tw_ledger *ledger;
    size_t seat;
    size_t device;
} tw_budget;

void tw_budget_measure(const tw_budget *budget, uint64_t *free_bytes, uint64_t *total_bytes);

// Books `size` bytes. Of two clients that race for the last bytes, at most one wins.
TW_MUST_CHECK bool tw_budget_take(const tw_budget *budget, uint64_t size);
void tw_budget_return(const tw_budget *budget, uint64_t size);
