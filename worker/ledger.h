// How much of each device each client holds, shared by all executors so that caps hold across clients.
#pragma once

#include <stdatomic.h>

#include "core/limits.h"

// What the worker found at start-up.
typedef struct {
    uint32_t device_count;
    char devices[TW_MAX_DEVICES][48]; // each with its engine, as in "native:CUDA0"
    uint64_t hash;                    // tw_offers_hash
} tw_survey;

typedef struct {
    tw_survey survey;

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
