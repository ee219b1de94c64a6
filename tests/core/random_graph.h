// Seeded graphs that are valid, and that ggml's CPU backend can run on any F32 data.
#pragma once

#include "core/rules/validate.h"

#define TW_RANDOM_HANDLES 3 // handle 0 is no buffer

typedef struct {
    tw_graph graph;                    // ops and types are those of tw_op and tw_type
    uint64_t sizes[TW_RANDOM_HANDLES]; // by handle; 0 for buffer 2 if the graph does not use it
} tw_random_graph;

// The last tensor is a contiguous F32 node, flagged as an output. Tensors that are not views have bytes of their own,
// aligned to 256, and nothing needs slack. False when memory runs out; else free `graph` with tw_graph_free.
TW_MUST_CHECK bool tw_random_graph_init(tw_random_graph *random, uint64_t seed);

static inline tw_buffer_sizes tw_random_graph_buffers(const tw_random_graph *random) {
    return (tw_buffer_sizes){random->sizes, TW_RANDOM_HANDLES};
}
