// Steps conflict if one writes bytes that the other reads or writes. The edges of the graph would not show all of that,
// since allocators reuse memory and views share it.
#include "core/passes/passes.h"

#define MAX_OPEN 128 // accesses since the last barrier, which bounds the work for each step
#define MAX_PER_STEP (TW_MAX_FUSED * TW_MAX_SOURCES + 1)

typedef struct {
    tw_footprint bytes;
    bool writes;
} touch;

static size_t list_touches(const tw_graph *graph, const tw_step *step, touch touches[MAX_PER_STEP]) {
    size_t count = 0;
    touches[count++] = (touch){tw_footprint_of(&graph->tensors[step->nodes[step->count - 1]]), true};
    for (size_t i = 0; i < step->count; i++) {
        const tw_tensor *node = &graph->tensors[step->nodes[i]];
        for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
            if (node->src[slot] != TW_NO_TENSOR && !tw_step_makes(step, graph, node->src[slot])) {
                touches[count++] =
                    (touch){tw_footprint_of(&graph->tensors[node->src[slot]]), tw_op_changes_sources(node->op)};
            }
        }
    }
    return count;
}

static bool conflict(const touch *some, size_t some_count, const touch *others, size_t other_count) {
    for (size_t i = 0; i < some_count; i++) {
        for (size_t j = 0; j < other_count; j++) {
            if ((some[i].writes || others[j].writes) && tw_footprints_meet(some[i].bytes, others[j].bytes)) {
                return true;
            }
        }
    }
    return false;
}

void tw_place_barriers(tw_plan *plan, const tw_graph *graph) {
    touch open[MAX_OPEN];
    size_t open_count = 0;
    for (size_t i = 0; i < plan->count; i++) {
        tw_step *step = &plan->steps[i];
        touch own[MAX_PER_STEP];
        const size_t count = list_touches(graph, step, own);
        step->after_barrier = i == 0 || open_count + count > MAX_OPEN || conflict(open, open_count, own, count);
        open_count = step->after_barrier ? 0 : open_count;
        for (size_t j = 0; j < count; j++) {
            open[open_count++] = own[j];
        }
    }
}
