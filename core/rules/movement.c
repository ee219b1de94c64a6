// Ops that copy, gather and scatter elements.
#include "core/rules/rules.h"

// Some kernels write through the source that stands for the destination, and others through the result.
static bool stands_for_result(const tw_tensor *destination, const tw_node *node) {
    return !destination || (destination->type == node->result->type && tw_same_shape(destination, node->result));
}

const char *tw_rule_copy(const tw_node *node) {
    TW_DEMAND(tw_elements(node->src[0]) == tw_elements(node->result),
              "the copy must have as many elements as its source");
    TW_DEMAND(stands_for_result(node->src[1], node), "the destination must have the type and shape of the result");
    return NULL;
}

const char *tw_rule_repeat(const tw_node *node) {
    TW_DEMAND(tw_tiles(node->src[0], node->result), "whole copies of the source must make up the result");
    return NULL;
}

const char *tw_rule_repeat_back(const tw_node *node) {
    TW_DEMAND(tw_tiles(node->result, node->src[0]), "whole copies of the result must make up the source");
    return NULL;
}

const char *tw_rule_concat(const tw_node *node) {
    const int32_t along = node->params[0];
    TW_DEMAND(tw_between(along, 0, TW_MAX_DIMS - 1), "the dimension must be 0 to 3");
    for (int dim = 0; dim < TW_MAX_DIMS; dim++) {
        const int64_t first = node->src[0]->ne[dim], second = node->src[1]->ne[dim];
        TW_DEMAND(dim == along || first == second, "the sources must agree in the other dimensions");
        TW_DEMAND(node->result->ne[dim] == (dim == along ? first + second : first), TW_WRONG_RESULT);
    }
    return NULL;
}

// The second source lands in a window of the first, whose nb[1], nb[2], nb[3] and offset are the parameters.
const char *tw_rule_patch(const tw_node *node) {
    const tw_type_info *type = &node->vocabulary->types[node->result->type];
    const int32_t offset = node->params[3];
    TW_DEMAND(tw_same_shape(node->src[0], node->result), TW_WRONG_RESULT);
    TW_DEMAND(tw_elements(node->src[1]) <= tw_elements(node->result), "the window must not outnumber the result");
    if (tw_tensor_is_empty(node->src[1])) {
        return NULL;
    }
    tw_tensor window = *node->src[1];
    window.nb[0] = type->block_bytes;
    for (int dim = 1; dim < TW_MAX_DIMS; dim++) {
        const int32_t stride = window.ne[dim] > 1 ? node->params[dim - 1] : 0;
        TW_DEMAND(stride >= 0 && tw_divides(type->block_bytes, stride), "the window's strides must count elements");
        window.nb[dim] = (uint64_t)stride;
    }
    TW_DEMAND(offset >= 0 && tw_divides(type->block_bytes, offset), "the window's offset must count elements");
    uint64_t span;
    TW_DEMAND(tw_tensor_span(&window, type, &span) &&
                  tw_range_fits((uint64_t)offset, span, tw_packed_bytes(node->result, type)),
              "the window must lie in the result");
    return NULL;
}

const char *tw_rule_get_rows(const tw_node *node) {
    const tw_tensor *table = node->src[0], *ids = node->src[1];
    TW_DEMAND(tw_has_shape(ids, ids->ne[0], table->ne[2], table->ne[3], 1), "each table must have one list of ids");
    TW_DEMAND(tw_has_shape(node->result, table->ne[0], ids->ne[0], ids->ne[1], ids->ne[2]), TW_WRONG_RESULT);
    TW_DEMAND(node->result->type == (table->type == TW_TYPE_I32 ? TW_TYPE_I32 : TW_TYPE_F32),
              "the result must be f32, or i32 like its table");
    return NULL;
}

const char *tw_rule_get_rows_back(const tw_node *node) {
    const tw_tensor *rows = node->src[0], *ids = node->src[1];
    TW_DEMAND(tw_is_matrix(rows) && tw_is_vector(ids, ids->ne[0]) && ids->ne[0] <= rows->ne[1],
              "each id must have a row of a matrix");
    TW_DEMAND(tw_has_shape(node->result, rows->ne[0], node->result->ne[1], 1, 1), TW_WRONG_RESULT);
    return NULL;
}

const char *tw_rule_set_rows(const tw_node *node) {
    const tw_tensor *rows = node->src[0], *ids = node->src[1], *table = node->result;
    TW_DEMAND(tw_has_shape(rows, table->ne[0], ids->ne[0], table->ne[2], table->ne[3]),
              "each id must have a row that fits the table");
    TW_DEMAND(tw_divides(ids->ne[1], table->ne[2]) && tw_divides(ids->ne[2], table->ne[3]) && ids->ne[3] == 1,
              "the lists of ids must divide among the tables");
    TW_DEMAND(stands_for_result(node->src[2], node), "the destination must have the type and shape of the result");
    return NULL;
}

const char *tw_rule_diagonal(const tw_node *node) {
    const tw_tensor *diagonal = node->src[0];
    TW_DEMAND(diagonal->ne[1] == 1, "each diagonal must be a single row");
    TW_DEMAND(tw_has_shape(node->result, diagonal->ne[0], diagonal->ne[0], diagonal->ne[2], diagonal->ne[3]),
              TW_WRONG_RESULT);
    return NULL;
}

// Each dimension has a margin before and one after. A negative margin crops.
const char *tw_rule_pad(const tw_node *node) {
    const bool wraps_around = node->params[8];
    for (size_t dim = 0; dim < TW_MAX_DIMS; dim++) {
        const int64_t size = node->src[0]->ne[dim], before = node->params[2 * dim], after = node->params[2 * dim + 1];
        TW_DEMAND(node->result->ne[dim] == before + size + after, TW_WRONG_RESULT);
        TW_DEMAND(!wraps_around || (size > 0 && before <= size), "a leading margin must wrap around at most once");
    }
    return NULL;
}

const char *tw_rule_pad_reflect(const tw_node *node) {
    const int64_t width = node->src[0]->ne[0], before = node->params[0], after = node->params[1];
    TW_DEMAND(tw_between(before, 0, width - 1) && tw_between(after, 0, width - 1),
              "the margins must be shorter than a row");
    TW_DEMAND(tw_has_rows_of(node->result, before + width + after, node->src[0]), TW_WRONG_RESULT);
    return NULL;
}

const char *tw_rule_roll(const tw_node *node) {
    for (int dim = 0; dim < TW_MAX_DIMS; dim++) {
        const int64_t size = node->result->ne[dim];
        TW_DEMAND(tw_between(node->params[dim], 1 - size, size - 1), "a shift must be shorter than its dimension");
    }
    return tw_rule_same_shape(node);
}
