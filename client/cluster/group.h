// A group is a list of devices that sum tensors together, as those of a tensor split do twice in each layer. Each
// all-reduce becomes one command for each device, and the program waits for none of them. schedule.h says how the
// values travel.
//
// One thread at a time may use a group.
#pragma once

#include "client/cluster/cluster.h"

typedef struct tw_group tw_group;

// Whether the device's worker has the AllReduce command. The device must have started.
bool tw_can_join_group(const tw_cluster_device *device);

// Opens the routes between the devices' workers. If there are more than two workers, it also times their links, which
// takes about a dozen round trips. There may be up to TW_ALL_REDUCE_DEVICES devices. Release the group with free().
TW_MUST_CHECK bool tw_group_new(tw_group **group, tw_cluster_device *const *devices, size_t count, tw_error *error);

// Replaces the F32 values of each device's region with the sum of all of them. The regions are of one size. Those that
// are marked as empty count as zeros, whatever they hold. A failure fails the devices' sessions.
void tw_group_all_reduce(tw_group *self, const tw_region *regions, const bool *is_empty);
