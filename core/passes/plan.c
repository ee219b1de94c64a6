#include "core/memory.h"
#include "core/passes/passes.h"

bool tw_plan_graph(tw_plan *plan, const tw_graph *graph, unsigned fusions, tw_error *error) {
    *plan = (tw_plan){.steps = tw_alloc_zeroed(graph->count, sizeof(tw_step))};
    for (size_t i = 0; plan->steps && i < graph->count; i++) {
        if (tw_tensor_computes(&graph->tensors[i])) {
            plan->steps[plan->count++] = (tw_step){.nodes = {(int32_t)i}, .count = 1};
        }
    }
    if (!plan->steps || !tw_fuse(plan, graph, fusions)) {
        tw_plan_free(plan);
        return tw_fail_memory(error);
    }
    tw_place_barriers(plan, graph);
    return true;
}

void tw_plan_free(tw_plan *plan) {
    free(plan->steps);
    *plan = (tw_plan){0};
}
