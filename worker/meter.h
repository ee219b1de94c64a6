// A stopwatch that one thread at a time runs while other processes read it. It is one word, so that a reading is never
// torn and includes a kernel that is still running. Starts zeroed.
#pragma once

#include <stdatomic.h>

#include "core/clock.h"

// The lowest bit says whether it runs. The rest is the time counted, less the time of the start while it runs.
typedef _Atomic uint64_t tw_meter;

static inline void tw_meter_start(tw_meter *meter) {
    if (!(*meter & 1)) {
        *meter += 1 - 2 * (uint64_t)tw_now();
    }
}

static inline void tw_meter_stop(tw_meter *meter) {
    if (*meter & 1) {
        *meter -= 1 - 2 * (uint64_t)tw_now();
    }
}

static inline uint64_t tw_meter_read(const tw_meter *meter) {
    const uint64_t word = *meter;
    return (word & 1 ? word + 2 * (uint64_t)tw_now() : word) / 2;
}
