#include "backends/ggml/bridge/dialect.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"

static_assert(GGML_MAX_OP_PARAMS == TW_MAX_PARAMS * sizeof(int32_t), "parameters are copied whole");
static_assert(GGML_MAX_SRC == TW_MAX_SOURCES && GGML_MAX_DIMS == TW_MAX_DIMS, "tensors are copied field by field");

// What an op was before ggml 0.`until`, newest change first.
static const struct {
    const char *op;
    int until;
    uint32_t revision;
    uint32_t params;
} HISTORY[] = {
    {"ROPE", 21, 1, 15},           {"ROPE_BACK", 21, 1, 15},      {"SSM_SCAN", 20, 1, 0},
    {"GATED_DELTA_NET", 15, 2, 0}, {"GATED_DELTA_NET", 12, 1, 0}, {"MUL_MAT", 11, 1, 1},
};

static bool is_at_least(const char *version, int minor) {
    char *rest;
    const long major = strtol(version, &rest, 10);
    return major > 0 || (*rest == '.' && strtol(rest + 1, NULL, 10) >= minor);
}

bool tw_ggml_is_at_least(int minor) {
    return is_at_least(tw_ggml.version(), minor);
}

bool tw_ggml_is_unchecked(const char *version) {
    return is_at_least(version, TW_GGML_NEWEST_KNOWN + 1);
}

tw_ggml_identity tw_ggml_identify(void) {
    tw_ggml_identity identity;
    tw_format(identity.text, sizeof identity.text, "%s (%s)", tw_ggml.version(), tw_ggml.commit());
    return identity;
}

// Ops are recognised by name, since the header that we compiled with may number them differently.
static bool is_op(enum ggml_op op, const char *name) {
    return strcmp(tw_ggml.op_name(op), name) == 0;
}

bool tw_ggml_is_family(enum ggml_op op) {
    return is_op(op, "UNARY") || is_op(op, "GLU");
}

void tw_ggml_op_word(char word[TW_MAX_WORD], enum ggml_op op, int32_t member) {
    if (is_op(op, "UNARY")) {
        tw_format(word, TW_MAX_WORD, "UNARY.%s", tw_ggml.unary_op_name((enum ggml_unary_op)member));
    } else if (is_op(op, "GLU")) {
        tw_format(word, TW_MAX_WORD, "GLU.%s", tw_ggml.glu_op_name((enum ggml_glu_op)member));
    } else {
        tw_format(word, TW_MAX_WORD, "%s", tw_ggml.op_name(op));
    }
}

// Custom ops carry function pointers, and no backend has a working kernel for the other.
bool tw_ggml_op_may_cross(const char *word) {
    return !strstr(word, "CUSTOM") && strcmp(word, "FLASH_ATTN_BACK") != 0;
}

void tw_ggml_adapt_op(tw_op_info *op) {
    for (size_t i = 0; i < TW_COUNT(HISTORY); i++) {
        if (strcmp(op->name, HISTORY[i].op) == 0 && !tw_ggml_is_at_least(HISTORY[i].until)) {
            op->revision = HISTORY[i].revision;
            op->params = HISTORY[i].params;
        }
    }
}

void tw_ggml_params_to_wire(int32_t params[TW_MAX_PARAMS], const struct ggml_tensor *tensor) {
    memcpy(params, tensor->op_params, sizeof tensor->op_params);
    if (params[0] && (tw_ggml_is_family(tensor->op) || (params[0] == 1 && is_op(tensor->op, "SSM_SCAN")))) {
        params[0] = 0;
    }
}

void tw_ggml_params_from_wire(struct ggml_tensor *tensor, const int32_t params[TW_MAX_PARAMS], int32_t member) {
    memcpy(tensor->op_params, params, sizeof tensor->op_params);
    if (tw_ggml_is_family(tensor->op)) {
        tensor->op_params[0] = member;
    } else if (params[0] == 0 && is_op(tensor->op, "SSM_SCAN")) {
        tensor->op_params[0] = 1;
    }
}
