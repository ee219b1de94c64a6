#include "core/rules/node.h"

#include <inttypes.h>

#include "core/rules/rules.h"
#include "core/text.h"

// Elements are aligned to their size. No field of a quantized block is wider than 4 bytes.
static uint64_t alignment_of(const tw_type_info *type) {
    const uint32_t largest_power_of_two = type->block_bytes & (0 - type->block_bytes);
    return TW_MIN(largest_power_of_two, type->block_elements == 1 ? 8u : 4u);
}

bool tw_check_blocks(const tw_tensor *tensor, const tw_type_info *type, tw_error *error) {
    if (tw_tensor_is_empty(tensor)) {
        return true;
    }
    if (!tw_divides(type->block_elements, tensor->ne[0])) {
        return tw_fail(error, TW_INVALID, "a row of %" PRId64 " elements is not whole blocks of %s", tensor->ne[0],
                       type->name);
    }
    uint64_t address_bits = tensor->offset;
    for (int dim = 0; dim < TW_MAX_DIMS; dim++) {
        address_bits |= tensor->ne[dim] > (dim == 0 ? type->block_elements : 1) ? tensor->nb[dim] : 0;
    }
    return (address_bits & (alignment_of(type) - 1)) == 0 ||
           tw_fail(error, TW_INVALID, "its offset or a stride is not aligned for %s", type->name);
}

static const tw_type_info *type_of(const tw_node *node, const tw_tensor *tensor) {
    return &node->vocabulary->types[tensor->type];
}

static const char *unmet_type(const tw_node *node, uint32_t type, unsigned operand) {
    switch (operand & TW_TYPE_BITS) {
    case TW_SAME:
        return node->src[0] && type == node->src[0]->type ? NULL : "have the type of source 0";
    case TW_FLOAT:
        return type == TW_TYPE_F32 || type == TW_TYPE_F16 || type == TW_TYPE_BF16 ? NULL : "be f32, f16 or bf16";
    case TW_F32:
        return type == TW_TYPE_F32 ? NULL : "be f32";
    case TW_I32:
        return type == TW_TYPE_I32 ? NULL : "be i32";
    case TW_I64:
        return type == TW_TYPE_I64 ? NULL : "be i64";
    case TW_INDEX:
        return type == TW_TYPE_I32 || type == TW_TYPE_I64 ? NULL : "be i32 or i64";
    default:
        return NULL;
    }
}

static const char *unmet_layout(const tw_tensor *tensor, const tw_type_info *type, unsigned operand) {
    if (tw_tensor_is_empty(tensor)) {
        return operand & TW_MAY_BE_EMPTY ? NULL : "have elements";
    }
    TW_DEMAND(!(operand & TW_PACKED) || tw_is_packed(tensor, type, TW_MAX_DIMS), "be contiguous");
    TW_DEMAND(!(operand & TW_PLANES) || tw_is_packed(tensor, type, 2), "be contiguous in dimensions 0 and 1");
    const bool follows_any_stride = operand & TW_ANY_STRIDES && type->block_elements == 1;
    TW_DEMAND(follows_any_stride || tensor->nb[0] >= type->block_bytes || tensor->ne[0] == type->block_elements,
              "keep the elements of a row apart");
    return NULL;
}

static bool check_operand(const tw_node *node, const tw_tensor *tensor, unsigned operand, tw_error *error) {
    const tw_type_info *type = type_of(node, tensor);
    const char *demand = unmet_type(node, tensor->type, operand);
    demand = demand ? demand : unmet_layout(tensor, type, operand);
    return demand ? tw_fail(error, TW_INVALID, "it must %s", demand) : tw_check_blocks(tensor, type, error);
}

// A result no larger than its span keeps the writing of it in proportion to the memory that the client holds.
static bool check_result(const tw_node *node, unsigned operand, tw_error *error) {
    const tw_type_info *type = type_of(node, node->result);
    uint64_t span;
    if (!tw_tensor_span(node->result, type, &span) || tw_packed_bytes(node->result, type) > span) {
        return tw_fail(error, TW_INVALID, "its elements must not overlap");
    }
    return check_operand(node, node->result, operand, error);
}

static bool check_arity(const tw_node *node, const tw_signature *signature, tw_error *error) {
    for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
        const unsigned operand = signature->sources[slot];
        if (node->src[slot] && !operand) {
            // As with parameters, a newer ggml may have given the op one more.
            return tw_fail(error, node->result->op == TW_OP_NONE ? TW_INVALID : TW_UNSUPPORTED, "it takes no source %d",
                           slot);
        }
        if (!node->src[slot] && operand && !(operand & TW_OPTIONAL)) {
            return tw_fail(error, TW_INVALID, "source %d is missing", slot);
        }
    }
    return true;
}

static bool check_known(const tw_node *node, const tw_signature *signature, tw_error *error) {
    if (!check_arity(node, signature, error)) {
        return false;
    }
    if (!signature->rule || tw_tensor_is_empty(node->result)) {
        return true;
    }
    for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
        if (node->src[slot] && !check_operand(node, node->src[slot], signature->sources[slot], error)) {
            return tw_fail_within(error, "source %d", slot);
        }
    }
    if (!check_result(node, signature->result, error)) {
        return tw_fail_within(error, "the result");
    }
    const char *demand = signature->rule(node);
    return !demand || tw_fail(error, TW_INVALID, "%s", demand);
}

static bool check_foreign(const tw_node *node, tw_error *error) {
    for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
        if (node->src[slot] && !tw_check_blocks(node->src[slot], type_of(node, node->src[slot]), error)) {
            return tw_fail_within(error, "source %d", slot);
        }
    }
    return tw_check_blocks(node->result, type_of(node, node->result), error) || tw_fail_within(error, "the result");
}

static void append_tensor(tw_error *error, const tw_node *node, const char *before, const tw_tensor *tensor) {
    tw_append(error->message, sizeof error->message, "%s%s[%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 "]", before,
              type_of(node, tensor)->name, tensor->ne[0], tensor->ne[1], tensor->ne[2], tensor->ne[3]);
}

// Turns "why" into "OP: why (result f32[2,3,1,1]; sources f32[4,3,1,1], i32[1,1,1,1]; parameters 0 7)".
static void describe(tw_error *error, const tw_node *node) {
    const tw_op_info *op = &node->vocabulary->ops[node->result->op];
    tw_error_prefix(error, "%s", op->name);
    append_tensor(error, node, " (result ", node->result);
    const char *before = "; sources ";
    for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
        if (node->src[slot]) {
            append_tensor(error, node, before, node->src[slot]);
            before = ", ";
        }
    }
    for (uint32_t param = 0; param < TW_MIN(op->params, TW_MAX_PARAMS); param++) {
        tw_append(error->message, sizeof error->message, "%s %" PRId32, param ? "" : "; parameters",
                  node->params[param]);
    }
    tw_append(error->message, sizeof error->message, ")");
}

bool tw_check_node(const tw_graph *graph, int32_t index, const tw_vocabulary *vocabulary, bool is_query,
                   tw_error *error) {
    const tw_tensor *result = &graph->tensors[index];
    tw_node node = {.result = result, .params = result->params, .vocabulary = vocabulary, .is_query = is_query};
    for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
        node.src[slot] = result->src[slot] == TW_NO_TENSOR ? NULL : &graph->tensors[result->src[slot]];
    }
    const bool valid =
        result->op < TW_KNOWN_OPS ? check_known(&node, &tw_signatures[result->op], error) : check_foreign(&node, error);
    if (!valid) {
        describe(error, &node);
    }
    return valid;
}
