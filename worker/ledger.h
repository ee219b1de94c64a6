// How much of each device each client holds and uses. All executors share it, so that caps hold across clients, and the
// front reports from it.
#pragma once

#include "core/limits.h"
#include "worker/meter.h"

// What the worker found at start-up.
typedef struct {
    uint32_t device_count;
    char devices[TW_MAX_DEVICES][48]; // each with its engine, as in "native:CUDA0"
    uint64_t hash;                    // tw_offers_hash
} tw_survey;

// What else the survey saw, which only reports need.
typedef struct {
    char ggml[64];
    struct {
        char description[128];
        uint64_t total_bytes;
    } devices[TW_MAX_DEVICES];
} tw_inventory;

typedef struct {
    tw_survey survey;
    tw_inventory inventory;

    // An executor writes its own rows, and the front calls tw_ledger_vacate() once the executor is gone.
    _Atomic uint64_t held[TW_MAX_CLIENTS][TW_MAX_DEVICES];
    tw_meter busy[TW_MAX_CLIENTS][TW_MAX_DEVICES]; // adds up over all clients that have had the seat

    _Atomic uint64_t runs[TW_MAX_DEVICES];
    _Atomic uint64_t loaded_bytes; // weights that came from this machine's disk
} tw_ledger;

static inline uint64_t tw_ledger_total(const tw_ledger *ledger, size_t device) {
    uint64_t total = 0;
    for (size_t seat = 0; seat < TW_MAX_CLIENTS; seat++) {
        total += ledger->held[seat][device];
    }
    return total;
}

static inline void tw_ledger_vacate(tw_ledger *ledger, size_t seat) {
    for (size_t device = 0; device < TW_MAX_DEVICES; device++) {
        ledger->held[seat][device] = 0;
        tw_meter_stop(&ledger->busy[seat][device]);
    }
}
