// Which bytes a graph changes that anything after it can see. Results that only its own nodes use, in a buffer of
// scratch, do not count; fusion may skip those too.
#pragma once

#include "core/graph.h"
#include "core/memory.h"

typedef struct {
    uint64_t buffer, start, size;
    uint32_t usage;
} tw_extent;

// A SET_ROWS, which changes few rows of a large target. Without `stride`, a change to all of it.
typedef struct {
    tw_extent target;
    uint64_t stride;
    tw_extent indices;
    uint64_t index_width;
} tw_effect;

typedef struct {
    tw_effect *all; // those with a stride first, and alike ones in a row
    size_t count, capacity;
    tw_bytes buffers; // the uint64_t handles that the graph uses
} tw_effects;

// `ops` tells for each op of the vocabulary which known one it is. `effects` starts zeroed; free it in any case. False
// when memory runs out.
TW_MUST_CHECK bool tw_effects_find(tw_effects *effects, const tw_graph *graph, const tw_vocabulary *vocabulary,
                                   const tw_op *ops);
bool tw_effects_use_buffer(const tw_effects *effects, uint64_t buffer);
void tw_effects_free(tw_effects *effects);

static inline bool tw_extents_overlap(tw_extent a, tw_extent b) {
    return a.buffer == b.buffer && a.start < b.start + b.size && b.start < a.start + a.size;
}

// Whether the two change the same parts of their targets.
bool tw_effects_are_alike(const tw_effect *a, const tw_effect *b);
