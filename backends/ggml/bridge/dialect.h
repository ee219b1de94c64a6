// How the loaded ggml names and means things, in Tensorwire's terms.
#pragma once

#include "backends/ggml/bridge/api.h"
#include "core/forms.h"

// A version as one number that can be compared.
#define TW_GGML_RELEASE(major, minor) (1000 * (major) + (minor))

// The newest release that core/ops.def, core/types.def and core/forms.h were checked against.
#define TW_GGML_NEWEST_KNOWN "1.0"

bool tw_ggml_is_at_least(int release);

// Whether a version or identity is of a release that our tables have not been checked against.
bool tw_ggml_is_unchecked(const char *version);

// Equal only for equal builds, between which foreign ops may cross: the version and commit, and a hash of the library
// if the commit is unknown or had been changed.
typedef struct {
    char text[64];
} tw_ggml_identity;

tw_ggml_identity tw_ggml_identify(void);

// UNARY and GLU are families, whose first parameter picks the member.
bool tw_ggml_is_family(enum ggml_op op);

// "MUL_MAT", or "UNARY.SILU".
void tw_ggml_op_name(char word[TW_MAX_WORD], enum ggml_op op, int32_t member);

bool tw_ggml_op_may_cross(const char *word);

// Lowers a known op's revision and parameter count to what the loaded ggml means by it.
void tw_ggml_adapt_op(tw_op_info *op);

// The forms that the loaded ggml is sure to compute.
uint32_t tw_ggml_forms(void);

// Whether a program on the loaded ggml might give an expert's id as -1.
bool tw_ggml_may_skip_ids(void);

// Whether ggml's allocator lets a buffer type set aside more than the tensor's own bytes. It aborts otherwise.
bool tw_ggml_allows_slack(const struct ggml_tensor *tensor);

// `op` says which known op the tensor has.
void tw_ggml_params_to_wire(int32_t params[TW_MAX_PARAMS], const struct ggml_tensor *tensor, tw_op op);

// `tensor` has its ggml op already.
void tw_ggml_params_from_wire(struct ggml_tensor *tensor, tw_op op, const int32_t params[TW_MAX_PARAMS],
                              int32_t member);
