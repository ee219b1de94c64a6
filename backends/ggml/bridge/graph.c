#include "backends/ggml/bridge/graph.h"

#include <assert.h>
#include <string.h>

#define CHECKED_GRAPH_SIZE 8

struct ggml_cgraph {
    int size;
    int n_nodes;
    int n_leafs;
    struct ggml_tensor **nodes;
    void *unused_gradients[2];
    struct ggml_tensor **leafs;

    // An open-addressed table of the whole graph's tensors, which fragments share.
    int32_t *use_counts;
    size_t slot_count;
    uint32_t *slot_is_used; // one bit per slot
    struct ggml_tensor **slot_tensors;

    int order;
    uint64_t uid;
};

static_assert(sizeof(struct ggml_cgraph) <= sizeof(tw_ggml_fragment), "a fragment is a graph");

void tw_ggml_fragment_init(tw_ggml_fragment *fragment, const struct ggml_cgraph *whole, struct ggml_tensor **nodes,
                           int count, uint64_t uid) {
    struct ggml_cgraph graph = whole ? *whole : (struct ggml_cgraph){0};
    graph.size = 0;
    graph.nodes = nodes;
    graph.n_nodes = count;
    graph.uid = uid;
    memcpy(fragment, &graph, sizeof graph);
}

uint64_t tw_ggml_graph_uid(const struct ggml_cgraph *graph) {
    return graph->uid;
}

static bool slot_is_used(const struct ggml_cgraph *graph, size_t slot) {
    return graph->slot_is_used[slot / 32] >> (slot % 32) & 1;
}

// The slot where ggml looks for `tensor`: the one that holds it, or else a free one; slot_count if there is neither.
static size_t find_slot(const struct ggml_cgraph *graph, const struct ggml_tensor *tensor) {
    for (size_t step = 0; step < graph->slot_count; step++) {
        const size_t slot = (((uintptr_t)tensor >> 4) + step) % graph->slot_count;
        if (!slot_is_used(graph, slot) || graph->slot_tensors[slot] == tensor) {
            return slot;
        }
    }
    return graph->slot_count;
}

int32_t tw_ggml_use_count(const struct ggml_cgraph *graph, const struct ggml_tensor *tensor) {
    const size_t slot = find_slot(graph, tensor);
    return slot < graph->slot_count && slot_is_used(graph, slot) ? graph->use_counts[slot] : 0;
}

void tw_ggml_set_use_count(struct ggml_cgraph *graph, struct ggml_tensor *tensor, int32_t uses) {
    const size_t slot = find_slot(graph, tensor);
    graph->slot_is_used[slot / 32] |= UINT32_C(1) << (slot % 32);
    graph->slot_tensors[slot] = tensor;
    graph->use_counts[slot] = uses;
}

// Each comparison looks for something that a public call reveals at the place where we expect it.
static const char *what_differs(struct ggml_context *context) {
    struct ggml_tensor *leaf = tw_ggml.new_tensor_1d(context, GGML_TYPE_F32, 3);
    struct ggml_tensor *node = tw_ggml.add(context, leaf, leaf);
    struct ggml_cgraph *graph = tw_ggml.new_graph_custom(context, CHECKED_GRAPH_SIZE, false);
    tw_ggml.build_forward_expand(graph, node);
    if (tw_ggml.get_name(node) != node->name || node->src[1] != leaf || node->ne[0] != 3 ||
        node->flags != GGML_TENSOR_FLAG_COMPUTE) {
        return "tensors";
    }
    // ggml lays out the struct and its arrays back to back.
    struct ggml_tensor **nodes = tw_ggml.graph_nodes(graph);
    const bool matches = (void *)nodes == graph + 1 && graph->nodes == nodes && graph->n_nodes == 1 &&
                         graph->leafs == nodes + CHECKED_GRAPH_SIZE &&
                         (void *)graph->use_counts == graph->leafs + CHECKED_GRAPH_SIZE &&
                         (void *)graph->slot_tensors > (void *)graph->use_counts &&
                         (void *)graph->slot_is_used == graph->slot_tensors + graph->slot_count && graph->uid == 0 &&
                         tw_ggml_use_count(graph, leaf) == 2;
    return matches ? NULL : "graphs";
}

bool tw_ggml_check_graphs(tw_error *error) {
    struct ggml_context *context = tw_ggml.init((struct ggml_init_params){.mem_size = 64 * TW_KIB, .no_alloc = true});
    const char *differing = what_differs(context);
    tw_ggml.free(context);
    return !differing || tw_fail(error, TW_UNSUPPORTED, "it lays out its %s in an unknown way", differing);
}
