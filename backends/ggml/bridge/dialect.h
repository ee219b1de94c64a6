// How the loaded ggml names and means things, in Tensorwire's terms.
#pragma once

#include "backends/ggml/bridge/api.h"
#include "core/graph.h"

#define TW_GGML_NEWEST_KNOWN 21 // the minor version that core/ops.def and core/types.def were checked against

// Whether the loaded ggml is 0.`minor` or later.
bool tw_ggml_is_at_least(int minor);

// Whether a version or identity is of a release that our tables have not been checked against.
bool tw_ggml_is_unchecked(const char *version);

// Version and commit. Foreign ops cross only where these are equal.
typedef struct {
    char text[64];
} tw_ggml_identity;

tw_ggml_identity tw_ggml_identify(void);

// UNARY and GLU are families, whose first parameter picks the member.
bool tw_ggml_is_family(enum ggml_op op);

// "MUL_MAT", or "UNARY.SILU".
void tw_ggml_op_word(char word[TW_MAX_WORD], enum ggml_op op, int32_t member);

bool tw_ggml_op_may_cross(const char *word);

// Lowers a known op's revision and parameter count to what the loaded ggml means by it.
void tw_ggml_adapt_op(tw_op_info *op);

void tw_ggml_params_to_wire(int32_t params[TW_MAX_PARAMS], const struct ggml_tensor *tensor);

// `tensor` has its op already.
void tw_ggml_params_from_wire(struct ggml_tensor *tensor, const int32_t params[TW_MAX_PARAMS], int32_t member);
