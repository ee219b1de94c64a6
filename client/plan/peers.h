// Times the way from one remote device to another, which activations take.
#pragma once

#include "client/cluster/commands.h"
#include "client/plan/memo.h"
#include "client/plan/problem.h"

typedef struct {
    tw_hop hop; // the mean of both directions
    bool is_relayed;
} tw_peer_link;

// Both devices must be idle. `memory` is free on both devices.
TW_MUST_CHECK bool tw_measure_peers(tw_cluster_device *a, tw_cluster_device *b, uint64_t memory, tw_memo *memo,
                                    tw_peer_link *link, tw_error *error);

// Changes when the worker restarts, perhaps with other devices or threads.
typedef struct {
    char text[TW_MAX_HOST + 64];
} tw_worker_identity;

tw_worker_identity tw_identify_worker(const tw_session *session);
