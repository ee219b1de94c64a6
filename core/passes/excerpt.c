#include "core/passes/excerpt.h"

#include <string.h>

#include "core/map.h"

static tw_tensor as_leaf(const tw_tensor *tensor) {
    tw_tensor leaf = *tensor;
    leaf.flags |= tensor->op == TW_OP_NONE ? 0 : TW_TENSOR_DERIVED;
    leaf.op = TW_OP_NONE;
    leaf.view = TW_NO_TENSOR;
    memset(leaf.params, 0, sizeof leaf.params);
    for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
        leaf.src[slot] = TW_NO_TENSOR;
    }
    return leaf;
}

typedef struct {
    const tw_graph *graph;
    tw_graph *part;
    tw_map places; // from an index in the graph, plus 1, to one in the part
} extraction;

static bool find(const extraction *cut, int32_t index, uint64_t *place) {
    return tw_map_get(&cut->places, (uint64_t)index + 1, place);
}

static bool append(extraction *cut, int32_t index, const tw_tensor *tensor) {
    tw_tensor *added = tw_graph_add(cut->part);
    if (added) {
        *added = *tensor;
    }
    return added && tw_map_put(&cut->places, (uint64_t)index + 1, cut->part->count - 1);
}

static bool redirect(extraction *cut, int32_t *reference) {
    if (*reference == TW_NO_TENSOR) {
        return true;
    }
    uint64_t place;
    if (!find(cut, *reference, &place)) {
        const tw_tensor leaf = as_leaf(&cut->graph->tensors[*reference]);
        place = cut->part->count;
        if (!append(cut, *reference, &leaf)) {
            return false;
        }
    }
    *reference = (int32_t)place;
    return true;
}

static bool take(extraction *cut, int32_t index) {
    tw_tensor node = cut->graph->tensors[index];
    const bool casts_into_itself = node.src[1] == index;
    node.src[1] = casts_into_itself ? TW_NO_TENSOR : node.src[1];
    bool taken = redirect(cut, &node.view);
    for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
        taken = taken && redirect(cut, &node.src[slot]);
    }
    node.src[1] = casts_into_itself ? (int32_t)cut->part->count : node.src[1];
    return taken && append(cut, index, &node);
}

bool tw_graph_excerpt(tw_graph *part, const tw_graph *graph, size_t first, size_t end, tw_error *error) {
    extraction cut = {.graph = graph, .part = part};
    bool going = true;
    for (size_t i = first; going && i < end; i++) {
        const tw_tensor *tensor = &graph->tensors[i];
        uint64_t place;
        // Views of the part's own tensors stay views, so that fusions see them.
        if (tw_tensor_computes(tensor) || (tw_op_is_view(tensor->op) && find(&cut, tensor->src[0], &place))) {
            going = take(&cut, (int32_t)i);
        }
    }
    tw_map_free(&cut.places);
    return going || tw_fail_memory(error);
}

tw_graph tw_isolate_node(tw_lone_node *lone, const tw_graph *graph, size_t index) {
    tw_tensor node = graph->tensors[index];
    node.view = TW_NO_TENSOR;
    lone->count = 0;
    for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
        if (node.src[slot] != TW_NO_TENSOR) {
            lone->tensors[lone->count] = as_leaf(&graph->tensors[node.src[slot]]);
            node.src[slot] = (int32_t)lone->count++;
        }
    }
    lone->tensors[lone->count++] = node;
    return (tw_graph){lone->tensors, lone->count, TW_COUNT(lone->tensors)};
}
