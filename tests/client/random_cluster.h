// Seeded problems for the solver: uneven layers, devices and links, and memory that is sometimes too little.
#pragma once

#include "client/plan/problem.h"

#define TW_MOST_RANDOM_DEVICES 64

// It points into itself.
typedef struct {
    tw_problem problem;
    tw_demand demand;
    tw_plan_device devices[1 + TW_MOST_RANDOM_DEVICES];
    tw_hop hops[(1 + TW_MOST_RANDOM_DEVICES) * (1 + TW_MOST_RANDOM_DEVICES)];
} tw_random_cluster;

// `devices` are in addition to the host.
void tw_draw_cluster(tw_random_cluster *cluster, uint64_t seed, size_t devices, size_t layers, tw_goal goal);
