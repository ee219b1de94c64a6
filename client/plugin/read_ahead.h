// Blocking reads of a model's state, which cost a round trip each unless they are foreseen.
//
// Up to ggml 0.26, llama.cpp saves a sequence by reading each range of its cells, in each layer's keys and values, with
// a call of its own. The layers lie at even steps in one buffer, and the same ranges are read in all of them. So within
// the first tensor we fetch a window that grows with each miss, and once a second tensor is read in the same places, we
// fetch those places of all the others. A wrong guess costs only bytes.
#pragma once

#include "client/cluster/commands.h"

// Two ranges this close are fetched as one, because a command costs about as much as the bytes between them.
#define TW_BRIDGED_GAP (4 * TW_KIB)

// The most that is fetched at once and held.
#define TW_STAGED_READ_BYTES (64 * TW_MIB)

typedef struct tw_read_ahead tw_read_ahead;

// NULL when memory runs out.
TW_MUST_CHECK tw_read_ahead *tw_read_ahead_new(tw_cluster_device *row);

// Fills `data` with the region, which lies in a tensor of `tensor_size` bytes and a buffer of `buffer_size`. False,
// with nothing done, if the caller had better read it by itself.
TW_MUST_CHECK bool tw_read_ahead_get(tw_read_ahead *self, const tw_region *region, uint64_t tensor_size,
                                     uint64_t buffer_size, void *data);

// Call after queueing anything that may change the device's memory.
void tw_read_ahead_drop(tw_read_ahead *self);
