// A form is a later addition to an op: one more source, a parameter that was unused, or a new type of operand. A device
// that lacks a form would compute such a node with another meaning, so it says which forms it has.
#pragma once

#include "core/graph.h"

// These bits cross the wire, in Ready.forms.
typedef enum {
    TW_FORM_KV_ROWS = 1 << 0,       // FLASH_ATTN_EXT: source 5 lists the rows of K and V that each sequence attends to
    TW_FORM_SKIPPED_IDS = 1 << 1,   // MUL_MAT_ID and ADD_ID: an id of -1 names no expert
    TW_FORM_EXACT_YARN = 1 << 2,    // ROPE and ROPE_BACK: parameter 3 asks that YaRN's bounds are not rounded
    TW_FORM_PRECISIONS = 1 << 3,    // MUL_MAT, MUL_MAT_ID and FLASH_ATTN_EXT: any tw_precision, for sources too
    TW_FORM_STRIDED_SCALE = 1 << 4, // SCALE: rows may have gaps between them
    TW_FORM_NO_COMB = 1 << 5,       // DSV4_HC_POST: without source 3, each stream keeps its own residual
    TW_FORM_SET_BF16_ROWS = 1 << 6, // SET_ROWS: the rows may be BF16
    TW_FORM_HALF_TRI = 1 << 7,      // TRI: the matrices may be F16 or BF16
    TW_ALL_FORMS = (1 << 8) - 1,
} tw_form;

// The forms that a node uses, where `op` says which known op it has. TW_FORM_SKIPPED_IDS is never among them, because
// it shows only in the data.
uint32_t tw_node_forms(tw_op op, const tw_tensor *node, const tw_tensor *tensors, const tw_vocabulary *vocabulary);

// Describes the first of the forms, to follow an op's name: "with kv_rows".
const char *tw_form_text(uint32_t forms);

// The first parameter that is set although the op has no use for it, or -1. Its meaning would be lost.
int tw_find_unknown_param(tw_op op, const tw_op_info *info, const int32_t params[TW_MAX_PARAMS]);

// Restates a node for a device that has only `forms` and `param_count` parameters, where that keeps its meaning: hints
// are dropped, and a precision gives way to a finer one. `weights` names the type of the first source.
void tw_simplify_params(tw_op op, int32_t params[TW_MAX_PARAMS], const char *weights, uint32_t param_count,
                        uint32_t forms);
