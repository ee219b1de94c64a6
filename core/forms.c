#include "core/forms.h"

#include <string.h>

#include "core/parameters.h"
#include "core/shape.h"

static const char *const TEXTS[] = {
    "with kv_rows",
    "with skipped experts",
    "with unrounded YaRN bounds",
    "with a chosen precision",
    "over strided rows",
    "without comb",
    "from bf16",
    "in 16 bits",
};

static bool is_matmul(tw_op op) {
    return op == TW_OP_MUL_MAT || op == TW_OP_MUL_MAT_ID;
}

static bool is_recent_precision(int32_t precision) {
    return precision != TW_PRECISION_ANY && precision != TW_PRECISION_F32;
}

static uint32_t form_if(bool condition, tw_form form) {
    return condition ? form : 0;
}

uint32_t tw_node_forms(tw_op op, const tw_tensor *node, const tw_tensor *tensors, const tw_vocabulary *vocabulary) {
    if (node->src[0] == TW_NO_TENSOR) {
        return 0;
    }
    const int32_t *params = node->params;
    const tw_tensor *first = &tensors[node->src[0]];
    const tw_type_info *type = &vocabulary->types[first->type];
    switch (op) {
    case TW_OP_FLASH_ATTN_EXT:
        return form_if(node->src[TW_ATTENTION_KV_ROWS] != TW_NO_TENSOR, TW_FORM_KV_ROWS) |
               form_if(is_recent_precision(params[TW_ATTENTION_PRECISION]), TW_FORM_PRECISIONS);
    case TW_OP_MUL_MAT:
    case TW_OP_MUL_MAT_ID:
        return form_if(is_recent_precision(params[TW_MATMUL_PRECISION]) || params[TW_MATMUL_INPUT_PRECISION],
                       TW_FORM_PRECISIONS);
    case TW_OP_ROPE:
    case TW_OP_ROPE_BACK:
        return form_if(params[TW_ROPE_EXACT_BOUNDS], TW_FORM_EXACT_YARN);
    case TW_OP_SCALE:
        return form_if(!tw_is_packed(first, type, TW_MAX_DIMS) || !tw_is_packed(node, type, TW_MAX_DIMS),
                       TW_FORM_STRIDED_SCALE);
    case TW_OP_DSV4_HC_POST:
        return form_if(node->src[3] == TW_NO_TENSOR, TW_FORM_NO_COMB);
    case TW_OP_SET_ROWS:
        return form_if(strcmp(type->name, "bf16") == 0, TW_FORM_SET_BF16_ROWS);
    case TW_OP_TRI:
        return form_if(type->block_bytes == 2, TW_FORM_HALF_TRI);
    default:
        return 0;
    }
}

const char *tw_form_text(uint32_t forms) {
    return TEXTS[__builtin_ctz(forms)];
}

// The parameters below an op's parameter count that no release has given a meaning, as bits.
static uint32_t holes_of(tw_op op) {
    return op == TW_OP_ROPE || op == TW_OP_ROPE_BACK ? 1u << 0
           : is_matmul(op)                           ? 1u << 2
           : op == TW_OP_SWIGLU_CLAMP                ? 1u << 2
                                                     : 0;
}

int tw_find_unknown_param(tw_op op, const tw_op_info *info, const int32_t params[TW_MAX_PARAMS]) {
    const uint32_t holes = holes_of(op);
    for (uint32_t param = holes ? 0 : info->params; param < TW_MAX_PARAMS; param++) {
        if (params[param] && (param >= info->params || holes >> param & 1)) {
            return (int)param;
        }
    }
    return -1;
}

// Older devices add up in F16 or better, unless they are asked for F32.
static int32_t older_precision(int32_t precision) {
    return precision == TW_PRECISION_BF16  ? TW_PRECISION_F32
           : precision >= TW_PRECISION_F16 ? TW_PRECISION_ANY
                                           : precision;
}

// Older devices round inputs to 8 bits at worst, or to 4 bits beside weights in FP4.
static bool older_devices_honour(int32_t input_precision, const char *weights) {
    return input_precision == TW_PRECISION_Q4 || (input_precision == TW_PRECISION_Q8 && !strstr(weights, "fp4"));
}

void tw_simplify_params(tw_op op, int32_t params[TW_MAX_PARAMS], const char *weights, uint32_t param_count,
                        uint32_t forms) {
    if (!is_matmul(op) && op != TW_OP_FLASH_ATTN_EXT) {
        return;
    }
    const uint32_t hint = is_matmul(op) ? TW_MATMUL_HINT : TW_ATTENTION_MOST_KEYS;
    if (hint >= param_count) {
        params[hint] = 0;
    }
    if (!(forms & TW_FORM_PRECISIONS)) {
        int32_t *precision = &params[is_matmul(op) ? TW_MATMUL_PRECISION : TW_ATTENTION_PRECISION];
        *precision = older_precision(*precision);
        if (is_matmul(op) && older_devices_honour(params[TW_MATMUL_INPUT_PRECISION], weights)) {
            params[TW_MATMUL_INPUT_PRECISION] = TW_PRECISION_ANY;
        }
    }
}
