// Which of the worker's devices serves each of a session's, and how much memory they have left.
#pragma once

#include "worker/front/context.h"

typedef struct {
    uint32_t count;
    uint8_t devices[TW_MAX_DEVICES];
} tw_placement;

// `hello` may have at most TW_MAX_DEVICES needs. Without any, the session gets all of the worker's devices, in order. A
// need that fits nowhere is placed all the same, since the executor has the last word on each allocation.
tw_placement tw_place(const tw_front_context *context, const Tw__Hello *hello);

// The memory of the worker's `device` that the session in `client_slot` may use for Captures.
uint64_t tw_snapshot_room(const tw_front_context *context, uint32_t client_slot, size_t device);
