// What the validator promises about memory, worked out again in arithmetic too wide to overflow.
#pragma once

#include "core/rules/validate.h"

static inline bool tw_tensor_is_in_bounds(const tw_tensor *tensor, const tw_vocabulary *vocabulary,
                                          const tw_buffer_sizes *buffers) {
    if (tw_tensor_is_empty(tensor)) {
        return true;
    }
    const tw_type_info *type = &vocabulary->types[tensor->type];
    unsigned __int128 end = (unsigned __int128)tensor->offset + type->block_bytes + tensor->slack;
    for (int dim = 0; dim < TW_MAX_DIMS; dim++) {
        if (tensor->ne[dim] < 0) {
            return false;
        }
        const uint64_t last = (uint64_t)(tensor->ne[dim] - 1) / (dim == 0 ? type->block_elements : 1);
        const unsigned __int128 reach = (unsigned __int128)last * tensor->nb[dim];
        end += TW_MIN(reach, (unsigned __int128)UINT64_MAX);
    }
    return tensor->buffer < buffers->count && end <= buffers->sizes[tensor->buffer];
}

static inline bool tw_graph_is_in_bounds(const tw_graph *graph, const tw_vocabulary *vocabulary,
                                         const tw_buffer_sizes *buffers) {
    for (size_t i = 0; i < graph->count; i++) {
        const tw_tensor *tensor = &graph->tensors[i];
        for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
            if (tensor->src[slot] < TW_NO_TENSOR || tensor->src[slot] > (int32_t)i) {
                return false;
            }
        }
        if (tensor->op >= vocabulary->op_count || tensor->type >= vocabulary->type_count ||
            !tw_tensor_is_in_bounds(tensor, vocabulary, buffers)) {
            return false;
        }
    }
    return true;
}
