// The devices of a list of workers, under the names that llama.cpp would give them.
#pragma once

#include "client/link/stream.h"
#include "client/worker_list.h"

typedef struct {
    tw_stream *stream; // ready
    char name[16];     // "RPC3"
} tw_member;

typedef struct {
    const tw_address *address;
    char cause[512]; // escaped
} tw_absentee;

typedef struct {
    tw_worker_list reached;
    tw_member members[TW_MAX_WORKERS * TW_MAX_DEVICES];
    size_t count;
    tw_absentee absentees[TW_MAX_WORKERS];
    size_t absentee_count;
} tw_members;

// `members` starts zeroed, and points into `workers` afterwards. End with tw_links_close().
void tw_gather_members(tw_members *members, const tw_worker_list *workers, const tw_settings *settings);
