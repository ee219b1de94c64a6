// Runs graphs on a device. Where the device's engine has a fallback, a graph is split at the nodes that the engine
// declines, and the fallback computes each of those, on copies unless it can share the device's memory.
#pragma once

#include "worker/executor/devices.h"

typedef struct tw_routine tw_routine;

typedef struct {
    const tw_offer *offer;
    tw_device *device;

    // Of the fallback; each is made when it is first needed.
    tw_device *helper;
    tw_buffer *staging;
    uint64_t staging_size;
    uint8_t *chunk;
    bool warned_about[TW_MAX_OPS];
} tw_runner;

// All that the device and its fallback understand.
void tw_offer_vocabulary(const tw_offer *offer, tw_vocabulary *vocabulary);

// A runner starts zeroed but for `offer` and `device`, which stay the caller's. Its routines must be gone by now.
void tw_runner_free(tw_runner *runner);

// These five are like the engine's.
TW_MUST_CHECK bool tw_runner_query(tw_runner *runner, const tw_graph *graph, tw_support *support, uint64_t *slack,
                                   tw_error *error);
TW_MUST_CHECK bool tw_runner_compile(tw_runner *runner, const tw_graph *graph, tw_buffer *const *buffers,
                                     tw_routine **routine, tw_error *error);
TW_MUST_CHECK bool tw_runner_run(tw_runner *runner, tw_routine *routine, tw_error *error);
TW_MUST_CHECK bool tw_runner_profile(tw_runner *runner, tw_routine *routine, tw_kernel_visitor *visit, void *context,
                                     tw_error *error); // only if the engine can
void tw_runner_discard(tw_runner *runner, tw_routine *routine);
