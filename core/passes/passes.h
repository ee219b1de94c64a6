// The passes behind tw_plan_graph.
#pragma once

#include "core/passes/plan.h"

// The bytes from a tensor's first element to its last.
typedef struct {
    uint64_t buffer, start, end;
} tw_footprint;

static inline tw_footprint tw_footprint_of(const tw_tensor *tensor) {
    uint64_t span;
    const bool known = tw_tensor_span(tensor, tw_known_type((tw_type)tensor->type), &span);
    return (tw_footprint){tensor->buffer, tensor->offset, known ? tensor->offset + span : UINT64_MAX};
}

static inline bool tw_footprints_meet(tw_footprint a, tw_footprint b) {
    return a.buffer == b.buffer && TW_MAX(a.start, b.start) < TW_MIN(a.end, b.end);
}

// Whether a source is one of the step's own results, or a view of one, and so never read from memory.
static inline bool tw_step_makes(const tw_step *step, const tw_graph *graph, int32_t source) {
    const tw_tensor *tensor = &graph->tensors[source];
    const int32_t origin = step->fusion == TW_FUSED_ROPE && tw_op_is_view(tensor->op) ? tensor->src[0] : source;
    for (size_t i = 0; i + 1 < step->count; i++) {
        if (step->nodes[i] == origin) {
            return true;
        }
    }
    return false;
}

// Merges neighbouring steps of one node each. False when memory runs out.
TW_MUST_CHECK bool tw_fuse(tw_plan *plan, const tw_graph *graph, unsigned fusions);

void tw_place_barriers(tw_plan *plan, const tw_graph *graph);
