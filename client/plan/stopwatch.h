#pragma once

#include "core/error.h"

// Seconds. Noise can make the difference of two timings zero or negative, so callers raise it to at least this.
#define TW_SHORTEST_TIME 1e-6

typedef bool tw_timed_action(void *context, tw_error *error);

// Seconds. Noise only ever adds, so a small difference between two actions shows best in their quickest runs.
typedef struct {
    double quickest, median;
} tw_run_times;

// Runs it 3 to 25 times, as `patience` allows.
TW_MUST_CHECK bool tw_time_action(tw_timed_action *act, void *context, int64_t patience, tw_run_times *times,
                                  tw_error *error);
