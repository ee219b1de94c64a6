#pragma once

#include <time.h>

#include "core/base.h"

#define TW_MILLISECOND INT64_C(1000000)
#define TW_SECOND (1000 * TW_MILLISECOND)

static inline int64_t tw_nanoseconds(struct timespec time) {
    return time.tv_sec * TW_SECOND + time.tv_nsec;
}

static inline struct timespec tw_timespec(int64_t nanoseconds) {
    return (struct timespec){nanoseconds / TW_SECOND, nanoseconds % TW_SECOND};
}

static inline int64_t tw_read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return tw_nanoseconds(now);
}

// Monotonic, in nanoseconds, like every time and duration in Tensorwire.
static inline int64_t tw_now(void) {
    return tw_read_clock(CLOCK_MONOTONIC);
}

// Moves a time to another machine's clock (`direction` 1) or back (-1). A peer gives the numbers, so they may wrap.
static inline int64_t tw_shift_clock(int64_t time, int64_t offset, int direction) {
    return (int64_t)((uint64_t)time + (uint64_t)offset * (uint64_t)direction);
}

// Milliseconds until `deadline`, as poll() wants them.
static inline int tw_poll_timeout(int64_t deadline) {
    const int64_t left = (deadline - tw_now() + (TW_MILLISECOND - 1)) / TW_MILLISECOND;
    return (int)TW_MIN(TW_MAX(left, 0), INT32_MAX);
}

static inline void tw_sleep(int64_t duration) {
    const struct timespec span = tw_timespec(duration);
    nanosleep(&span, NULL);
}
