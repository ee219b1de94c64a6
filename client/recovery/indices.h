// The tensors of integers that the program last wrote to a device. They tell which rows of a KV cache a run changes,
// which keeps checkpoints small.
#pragma once

#include "client/recovery/effects.h"
#include "client/recovery/entry.h"
#include "client/recovery/shadow_buffer.h"

// Starts zeroed.
typedef struct {
    struct {
        tw_extent extent; // without a size, the place is free
        size_t width;
        tw_bytes values;
    } tensors[16];
    size_t next;
} tw_indices;

// Call this for an upload, after tw_indices_forget() for the same bytes. A tensor that cannot be kept is merely not
// known.
void tw_indices_learn(tw_indices *indices, const tw_vocabulary *vocabulary, const tw_entry *entry);

// Forgets those that overlap the extent.
void tw_indices_forget(tw_indices *indices, tw_extent changed);
void tw_indices_free(tw_indices *indices);

// Fills `ranges` with the tw_range that cover what the effect changes, from the start of its target. False when memory
// ranges out.
TW_MUST_CHECK bool tw_indices_resolve(const tw_indices *indices, const tw_effect *effect, tw_bytes *ranges);
