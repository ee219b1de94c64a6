// What is known of one worker. All text that came from it has been escaped, and is printable ASCII.
#pragma once

#include "client/status/client_row.h"
#include "core/limits.h"
#include "proto/address.h"

typedef enum {
    TW_WORKER_DOWN,
    TW_WORKER_INCOMPATIBLE,
    TW_WORKER_OLD, // it works, but lacks the message that it was sent
    // From here on it has reported.
    TW_WORKER_UP,
    TW_WORKER_FULL,
    TW_WORKER_STOPPING,
    TW_WORKER_DRAINING,
    TW_WORKER_DRAINED, // it is draining, and no client is left
} tw_worker_state;

typedef struct {
    char name[64];
    char description[128];
    uint64_t total_bytes, held_bytes, runs;
    double load;           // how many clients it worked for, on average
    uint64_t command_time; // of the oldest command that is running
} tw_device_row;

typedef struct {
    const tw_address *address;
    tw_worker_state state;
    char cause[512]; // why there is no report

    int64_t round_trip;
    char release[36], ggml[64];
    uint64_t uptime;
    uint32_t clients, client_limit;
    uint64_t cache_bytes, cache_limit;
    tw_device_row devices[TW_MAX_DEVICES];
    size_t device_count;
    tw_client_row client_list[TW_MAX_CLIENTS];
    size_t listed_client_count; // A worker of the first release lists none.
} tw_worker_row;

static inline bool tw_row_has_report(const tw_worker_row *row) {
    return row->state >= TW_WORKER_UP;
}

static inline bool tw_row_is_unreachable(const tw_worker_row *row) {
    return row->state == TW_WORKER_DOWN || row->state == TW_WORKER_INCOMPATIBLE;
}

static inline const char *tw_row_state(const tw_worker_row *row) {
    static const char *const NAMES[] = {"down", "incompatible", "old", "up", "full", "stopping", "draining", "drained"};
    return NAMES[row->state];
}
