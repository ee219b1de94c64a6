#include "core/rules/validate.h"

#include <inttypes.h>

#include "core/forms.h"
#include "core/rules/node.h"
#include "core/shape.h"

// Strides that overlap, as in a broadcast, give a tensor more elements than the memory behind it could hold.
#define MAX_OVERLAPPING_ELEMENTS INT32_MAX

// Empty dimensions count as 1, because kernels multiply the others too.
static bool has_bounded_elements(const tw_tensor *tensor) {
    int64_t elements = 1;
    for (int dim = 0; dim < TW_MAX_DIMS; dim++) {
        elements = tw_times(elements, TW_MAX(tensor->ne[dim], 1));
    }
    return elements <= TW_MAX_ELEMENTS;
}

static bool check_shape(const tw_tensor *tensor, const tw_vocabulary *vocabulary, uint64_t *span, tw_error *error) {
    if (tensor->type >= vocabulary->type_count || !vocabulary->types[tensor->type].block_elements) {
        return tw_fail(error, TW_UNSUPPORTED, "unknown type %" PRIu32, tensor->type);
    }
    if (tensor->flags > TW_TENSOR_ALL_FLAGS || tensor->usage >= TW_USAGE_COUNT) {
        return tw_fail(error, TW_INVALID, "unknown flags or usage");
    }
    const tw_type_info *type = &vocabulary->types[tensor->type];
    if (!tw_tensor_span(tensor, type, span) || *span > INT64_MAX || !has_bounded_elements(tensor)) {
        return tw_fail(error, TW_INVALID,
                       "its shape [%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 "] is negative or too large",
                       tensor->ne[0], tensor->ne[1], tensor->ne[2], tensor->ne[3]);
    }
    if (tw_elements(tensor) > MAX_OVERLAPPING_ELEMENTS && tw_packed_bytes(tensor, type) > *span) {
        return tw_fail(error, TW_INVALID, "%" PRId64 " elements are too many to share %" PRIu64 " bytes",
                       tw_elements(tensor), *span);
    }
    // A view may cut across blocks on the way to another view. The node that computes with it checks it then.
    return tensor->view != TW_NO_TENSOR || tw_op_is_view(tensor->op) || tw_check_blocks(tensor, type, error);
}

static bool check_storage(const tw_tensor *tensor, uint64_t span, const tw_buffer_sizes *buffers, tw_error *error) {
    if (tensor->buffer == TW_NO_BUFFER && span == 0) {
        return true;
    }
    const uint64_t size = tensor->buffer < buffers->count ? buffers->sizes[tensor->buffer] : 0;
    if (size == 0) {
        return tw_fail(error, TW_INVALID, "unknown buffer %" PRIu64, tensor->buffer);
    }
    if (!tw_range_fits(tensor->offset, span, size) || !tw_range_fits(tensor->offset + span, tensor->slack, size)) {
        return tw_fail(error, TW_INVALID,
                       "%" PRIu64 " bytes at %" PRIu64 " are past the end of its buffer of %" PRIu64 " bytes", span,
                       tensor->offset, size);
    }
    return true;
}

static bool check_references(const tw_graph *graph, int32_t index, tw_error *error) {
    const tw_tensor *tensor = &graph->tensors[index];
    for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
        const int32_t source = tensor->src[slot];
        const bool casts_into_itself = tensor->op == TW_OP_CPY && slot == 1 && source == index;
        if (source < TW_NO_TENSOR || (source >= index && !casts_into_itself)) {
            return tw_fail(error, TW_INVALID, "source %d is tensor %" PRId32 ", which does not come before it", slot,
                           source);
        }
    }
    if (tensor->view == TW_NO_TENSOR) {
        return true;
    }
    if (tensor->view < 0 || tensor->view >= index) {
        return tw_fail(error, TW_INVALID, "it views tensor %" PRId32 ", which does not come before it", tensor->view);
    }
    const tw_tensor *viewed = &graph->tensors[tensor->view];
    if (viewed->view != TW_NO_TENSOR || viewed->buffer != tensor->buffer || viewed->offset > tensor->offset) {
        return tw_fail(error, TW_INVALID, "it does not lie in the tensor that it views");
    }
    return true;
}

static bool check_op(const tw_graph *graph, const tw_tensor *tensor, const tw_vocabulary *vocabulary, tw_error *error) {
    if (tensor->op >= vocabulary->op_count || !vocabulary->ops[tensor->op].revision) {
        return tw_fail(error, TW_UNSUPPORTED, "unknown op %" PRIu32, tensor->op);
    }
    const tw_op_info *op = &vocabulary->ops[tensor->op];
    const int param = tw_find_unknown_param(tensor->op, op, tensor->params);
    if (param >= 0) {
        return tw_fail(error, TW_UNSUPPORTED, "%s has no parameter %d", op->name, param);
    }
    const uint32_t lacking = tw_node_forms(tensor->op, tensor, graph->tensors, vocabulary) & ~vocabulary->forms;
    return !lacking || tw_fail(error, TW_UNSUPPORTED, "there is no %s %s", op->name, tw_form_text(lacking));
}

bool tw_validate_graph(const tw_graph *graph, const tw_vocabulary *vocabulary, const tw_buffer_sizes *buffers,
                       tw_error *error) {
    if (!tw_check_graph_size(graph->count, error)) {
        return false;
    }
    for (int32_t index = 0; index < (int32_t)graph->count; index++) {
        const tw_tensor *tensor = &graph->tensors[index];
        uint64_t span;
        if (!check_shape(tensor, vocabulary, &span, error) ||
            (buffers && !check_storage(tensor, span, buffers, error)) || !check_references(graph, index, error) ||
            !check_op(graph, tensor, vocabulary, error) || !tw_check_node(graph, index, vocabulary, !buffers, error)) {
            return tw_fail_within(error, "tensor %" PRId32 " '%s'", index, tensor->name);
        }
    }
    return true;
}

bool tw_validate_region(const tw_region *region, const tw_vocabulary *vocabulary, const tw_buffer_sizes *buffers,
                        tw_error *error) {
    const tw_tensor *tensor = &region->tensor;
    uint64_t span;
    if (!check_shape(tensor, vocabulary, &span, error) || !check_storage(tensor, span, buffers, error)) {
        return tw_fail_within(error, "tensor '%s'", tensor->name);
    }
    if (region->size == 0 || !tw_range_fits(region->start, region->size, span)) {
        return tw_fail(error, TW_INVALID,
                       "tensor '%s': %" PRIu64 " bytes at %" PRIu64 " are not within its %" PRIu64 " bytes",
                       tensor->name, region->size, region->start, span);
    }
    return true;
}
