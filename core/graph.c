#include "core/graph.h"

#include <assert.h>
#include <string.h>

#include "core/memory.h"

static_assert(sizeof(tw_tensor) == 280, "tw_tensor must have no padding");

void tw_tensor_init(tw_tensor *tensor) {
    *tensor = (tw_tensor){.view = TW_NO_TENSOR};
    for (size_t i = 0; i < TW_MAX_SOURCES; i++) {
        tensor->src[i] = TW_NO_TENSOR;
    }
}

void tw_tensor_init_flat(tw_tensor *tensor, uint64_t buffer, uint32_t type, uint64_t width, uint64_t size) {
    tw_tensor_init(tensor);
    tensor->buffer = buffer;
    tensor->type = type;
    for (size_t dim = 0; dim < TW_MAX_DIMS; dim++) {
        tensor->ne[dim] = dim == 0 ? (int64_t)(size / width) : 1;
        tensor->nb[dim] = dim == 0 ? width : size;
    }
}

bool tw_tensor_is_empty(const tw_tensor *tensor) {
    return !tensor->ne[0] || !tensor->ne[1] || !tensor->ne[2] || !tensor->ne[3];
}

bool tw_tensor_computes(const tw_tensor *tensor) {
    return tensor->op != TW_OP_NONE && !tw_op_is_view(tensor->op) && !tw_tensor_is_empty(tensor);
}

bool tw_tensor_span(const tw_tensor *tensor, const tw_type_info *type, uint64_t *bytes) {
    *bytes = 0;
    if ((tensor->ne[0] | tensor->ne[1] | tensor->ne[2] | tensor->ne[3]) < 0) {
        return false;
    }
    if (tw_tensor_is_empty(tensor)) {
        return true;
    }
    uint64_t span = type->block_bytes;
    for (size_t dim = 0; dim < TW_MAX_DIMS; dim++) {
        const uint64_t steps = ((uint64_t)tensor->ne[dim] - 1) / (dim == 0 ? type->block_elements : 1);
        uint64_t reach;
        if (__builtin_mul_overflow(steps, tensor->nb[dim], &reach) || __builtin_add_overflow(span, reach, &span)) {
            return false;
        }
    }
    *bytes = span;
    return true;
}

bool tw_regions_overlap(const tw_region *a, const tw_region *b) {
    const uint64_t a_start = a->tensor.offset + a->start;
    const uint64_t b_start = b->tensor.offset + b->start;
    return a->tensor.buffer == b->tensor.buffer && a_start < b_start + b->size && b_start < a_start + a->size;
}

bool tw_check_graph_size(size_t tensors, tw_error *error) {
    return tensors <= TW_MAX_GRAPH_TENSORS ||
           tw_fail(error, TW_EXHAUSTED, "a graph of %zu tensors is past the limit of %d", tensors,
                   TW_MAX_GRAPH_TENSORS);
}

tw_tensor *tw_graph_add(tw_graph *graph) {
    tw_tensor *tensors = tw_grow(graph->tensors, &graph->capacity, graph->count + 1, sizeof *tensors);
    if (!tensors) {
        return NULL;
    }
    graph->tensors = tensors;
    tw_tensor_init(&tensors[graph->count]);
    return &tensors[graph->count++];
}

bool tw_graph_copy(tw_graph *copy, const tw_graph *graph) {
    copy->tensors = tw_alloc(graph->count * sizeof(tw_tensor));
    if (!copy->tensors) {
        return false;
    }
    if (graph->count) {
        memcpy(copy->tensors, graph->tensors, graph->count * sizeof(tw_tensor));
    }
    copy->count = copy->capacity = graph->count;
    return true;
}

bool tw_graph_uses_buffer(const tw_graph *graph, uint64_t buffer) {
    for (size_t i = 0; i < graph->count; i++) {
        if (graph->tensors[i].buffer == buffer) {
            return true;
        }
    }
    return false;
}

void tw_graph_free(tw_graph *graph) {
    free(graph->tensors);
    *graph = (tw_graph){0};
}
