// Finds the quickest way to split a model by tensor, so that a plan can set it against the best split by layer. Plain
// data and pure functions, like problem.h.
//
// In a tensor split, every device has a share of each layer's heads and of its feed-forward width. Each half of a layer
// then takes as long as its slowest device does, and ends with an all-reduce.
#pragma once

#include "client/plan/model.h"

// Where a device is. Numbers are equal for the same worker or host.
typedef struct {
    uint32_t worker; // 0 if the device cannot take part
    uint32_t cores;  // for a CPU, its host, whose other CPU devices use the same cores; otherwise 0
} tw_site;

typedef struct {
    const tw_problem *problem;
    const tw_model *model;
    const tw_site *sites; // by device
} tw_tensor_problem;

typedef struct {
    size_t count; // 0 if there is none
    size_t devices[TW_LLAMA_DEVICES];
    uint64_t shares[TW_LLAMA_DEVICES]; // as for -ts

    uint64_t bytes[TW_LLAMA_DEVICES];
    double time[TW_GOALS];            // seconds for a token, and for the whole prompt
    double all_reduce_time[TW_GOALS]; // for each one
} tw_tensor_split;

// The device's position in the split's lists, or `count` if it has no part in it.
size_t tw_position_in_split(const tw_tensor_split *split, size_t device);

uint64_t tw_total_shares(const tw_tensor_split *split);

// The quickest for the problem's goal among those that fit, on two devices or more.
tw_tensor_split tw_find_tensor_split(const tw_tensor_problem *given);
