// Tells the usage table when one client works on one of the worker's devices, and since when. Several of its device
// queues may share the device. It is then busy while any of them is, and the oldest of their commands counts.
#pragma once

#include <pthread.h>

#include "worker/usage_table.h"

typedef struct {
    tw_meter *busy;
    _Atomic int64_t *command_began;
    pthread_mutex_t lock;
    int64_t began[TW_MAX_DEVICES]; // by device queue
} tw_activity;

void tw_activity_init(tw_activity *self, tw_usage_table *usage_table, size_t client_slot, size_t device);

// The device queue begins a command, or goes on with one after it has waited. Both do nothing if `self` is NULL.
void tw_activity_work(tw_activity *self, size_t queue);

// The device queue waits for something other than its device.
void tw_activity_rest(tw_activity *self, size_t queue);
