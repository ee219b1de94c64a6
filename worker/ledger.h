// How much of each device each client holds, shared by all executors so that caps hold across clients.
#pragma once

#include <stdatomic.h>

#include "core/limits.h"

typedef struct {
    // What the survey found at start-up.
    uint32_t device_count;
    uint64_t device_names; // a hash

    // An executor writes its own row, and the front clears it once the executor is gone.
    _Atomic uint64_t held[TW_MAX_CLIENTS][TW_MAX_DEVICES];
} tw_ledger;

static inline uint64_t tw_ledger_total(const tw_ledger *ledger, size_t device) {
    uint64_t total = 0;
    for (size_t seat = 0; seat < TW_MAX_CLIENTS; seat++) {
        total += ledger->held[seat][device];
    }
    return total;
}
