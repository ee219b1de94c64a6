// What this machine, and the control group that the worker runs in, really allow.
#pragma once

#include "core/base.h"

typedef struct {
    uint64_t total;     // the smaller of RAM and the control group's limit
    uint64_t available; // without swapping, or the group running out
    uint64_t ceiling;   // what buffers may add up to: the total, less room for the processes themselves
} tw_host_memory;

// `root` is "" but for tests, which invent their own /proc and /sys.
tw_host_memory tw_measure_host_memory(const char *root);

// One per physical core that this process may use.
int tw_count_cores(const char *root);
