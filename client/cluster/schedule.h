// Works out who sends what to whom in an all-reduce, and in which order each device adds. It is a pure function.
//
// The first device of each worker is that worker's *leader*. An all-reduce has three stages:
//
// 1. The other devices of a worker send their parts to its leader, which adds them up. This stays off the network.
// 2. The W leaders sum across the network, in one of two ways:
//    - All-to-all: each sends its whole part to every other, and adds all parts itself. That takes one trip, and puts
//      W - 1 times the size on each link.
//    - Scattered: each adds up one slice of the values (reduce-scatter), and sends the result to the others
//      (all-gather). That takes two trips, and puts 2(W - 1)/W times the size on each link.
// 3. Each leader sends the result to its worker's other devices.
//
// Parts are always added in the order of the devices, so every device gets the same bits, in either way.
#pragma once

#include "proto/protocol.h"

// A leader has the most: four for stages 1 and 3 and its own slice, and two for each other leader's slice.
#define TW_SCHEDULE_STEPS (2 * TW_ALL_REDUCE_DEVICES + 2)

typedef struct {
    size_t count;
    uint32_t workers[TW_ALL_REDUCE_DEVICES]; // of each device; any numbers, as long as they are equal for one worker
    bool is_empty[TW_ALL_REDUCE_DEVICES];    // Its values count as zeros, whatever they are.
    uint32_t size;                           // in bytes
    bool scatters;
} tw_sum_shape;

// The slots of each device count from 0 here.
typedef struct {
    uint32_t device;
    uint32_t slot;
} tw_slot;

#define TW_OWN_VALUES UINT32_MAX // in place of a slot

// As the message Step. The slots are the targets of a step that sends, and the terms of one that sums.
typedef struct {
    uint32_t start, size;
    bool sends;
    size_t count;
    tw_slot slots[TW_ALL_REDUCE_DEVICES];
} tw_step;

typedef struct {
    tw_step steps[TW_SCHEDULE_STEPS];
    size_t step_count;
    uint32_t slot_count;
    uint64_t incoming_bytes;
} tw_device_schedule;

// Fills in one schedule for each device.
void tw_schedule_all_reduce(tw_device_schedule *schedules, const tw_sum_shape *shape);
