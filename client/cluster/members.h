// The devices of a list of workers, under the names that llama.cpp would give them.
#pragma once

#include "client/cluster/commands.h"
#include "client/worker_list.h"

typedef struct {
    tw_cluster_device *device; // It has started.
    char name[16];             // "RPC3"
} tw_member;

typedef struct {
    const tw_address *address;
    char cause[512]; // escaped
} tw_absentee;

typedef struct {
    tw_cluster *cluster;
    tw_worker_list reached;
    tw_member members[TW_MAX_WORKERS * TW_MAX_DEVICES];
    size_t count;
    tw_absentee absentees[TW_MAX_WORKERS];
    size_t absentee_count;
} tw_members;

// `members` starts zeroed, and points into `workers` afterwards. A worker that cannot be reached is noted as absent,
// and is no failure. If this succeeds, close the cluster in the end.
TW_MUST_CHECK bool tw_gather_members(tw_members *members, const tw_worker_list *workers, const tw_settings *settings,
                                     tw_error *error);
