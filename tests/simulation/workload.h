// A program for the simulation. It does to a cluster what llama.cpp does, in a random order: it loads weights, defines
// and patches graphs, passes tokens through all devices, saves and restores state, replaces its buffers, and
// sleeps with some workers holding nothing.
//
// What it does depends only on its seed, and never on timing. So every run with one seed must read the same bytes.
#pragma once

#include "client/cluster/cluster.h"

#define TW_SIM_MODEL_BYTES (4 * TW_MIB)

typedef struct tw_workload tw_workload;

typedef struct {
    uint64_t seed;
    tw_cluster *cluster;
    const uint8_t *model; // a shared, read-only mapping of a file
    void (*on_read)(const void *bytes, size_t size);
} tw_workload_setup;

tw_workload *tw_workload_new(const tw_workload_setup *setup);

// Call this after the cluster has been closed, and before it is freed.
void tw_workload_free(tw_workload *self);

// These return false if the cluster has failed, or has refused a buffer. Loading comes first.
TW_MUST_CHECK bool tw_workload_load(tw_workload *self, tw_error *error);
TW_MUST_CHECK bool tw_workload_step(tw_workload *self, tw_error *error);

// Reads all that the devices hold.
TW_MUST_CHECK bool tw_workload_finish(tw_workload *self, tw_error *error);

// Waits for a round trip to every device that is not dormant. This reads nothing, and so may be called at any time.
TW_MUST_CHECK bool tw_workload_synchronize(tw_workload *self, tw_error *error);
