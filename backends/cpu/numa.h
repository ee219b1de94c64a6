// On a machine with several memory nodes, keeps each thread near the weights that it streams. With one node, or under a
// policy that the user has set with numactl, nothing is changed.
#pragma once

#include <sched.h>

#include "core/base.h"

// Deals `count` threads to the nodes in order, each getting its share of the allowed CPUs. Gives the node of `thread`
// and its CPUs, or -1 if those are all of one node. `root` is "" or a stand-in for the file system.
int tw_numa_place(const char *root, const cpu_set_t *allowed, size_t thread, size_t count, cpu_set_t *cpus);

typedef struct {
    int node; // or -1
    cpu_set_t cpus, allowed;
} tw_numa_binding;

void tw_numa_find_binding(tw_numa_binding *binding, size_t thread, size_t count);

// Restricts the calling thread to the binding's CPUs or, if `bound` is false, lifts that restriction.
void tw_numa_bind(const tw_numa_binding *binding, bool bound);

// Moves the whole pages of a range to the node of the calling thread, if it is bound to one.
void tw_numa_attract(uint8_t *start, size_t size);
