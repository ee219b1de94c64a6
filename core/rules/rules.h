// What each known op asks of its operands. A signature covers them one by one, and a rule how they fit together.
#pragma once

#include "core/parameters.h"
#include "core/shape.h"

typedef struct {
    const tw_tensor *result;
    const tw_tensor *src[TW_MAX_SOURCES]; // NULL where there is none
    const int32_t *params;
    const tw_vocabulary *vocabulary;
    bool is_query; // it will never run
} tw_node;

// Returns NULL, or the demand that the node does not meet. The node matches its signature and has a result that is not
// empty, so only a source marked TW_MAY_BE_EMPTY can have a dimension of 0.
typedef const char *tw_rule(const tw_node *node);

// Ends a rule with `demand` unless the condition holds.
#define TW_DEMAND(condition, demand)                                                                                   \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            return demand;                                                                                             \
        }                                                                                                              \
    } while (0)

#define TW_WRONG_RESULT "the result must have the shape that the sources and parameters give it"
#define TW_UNKNOWN_PRECISION "each precision must be a known one"

static inline bool tw_is_precision(int32_t value) {
    return value == TW_PRECISION_ANY || value == TW_PRECISION_F32 || value == TW_PRECISION_BF16 ||
           value == TW_PRECISION_F16 || value == TW_PRECISION_Q8 || value == TW_PRECISION_Q4;
}

// An operand is one of the types, with any of the flags. Unless a flag says otherwise it must be there, have elements,
// and keep the elements of a row apart, so that reading a row as if it were packed stays within its span.
enum {
    TW_ANY = 1,
    TW_SAME, // the type of the first source
    TW_FLOAT,
    TW_F32,
    TW_I32,
    TW_I64,
    TW_INDEX, // I32 or I64
    TW_TYPE_BITS = 7,

    TW_OPTIONAL = 1 << 3,
    TW_MAY_BE_EMPTY = 1 << 4,
    TW_ANY_STRIDES = 1 << 5, // unless quantized: blocks are always read by the row
    TW_PLANES = 1 << 6,      // dimensions 0 and 1 are packed
    TW_PACKED = 1 << 7,
};

typedef struct {
    tw_rule *rule; // NULL for leaves and views, which compute nothing
    uint8_t result;
    uint8_t sources[TW_MAX_SOURCES]; // 0 where the op takes none
} tw_signature;

// An op that has been left out has a `result` of 0.
extern const tw_signature tw_signatures[TW_KNOWN_OPS];

// elementwise.c
tw_rule tw_rule_same_shape, tw_rule_broadcast, tw_rule_add_id, tw_rule_add_scalar, tw_rule_gated_unit,
    tw_rule_group_norm, tw_rule_diagonal_mask, tw_rule_triangle, tw_rule_arange, tw_rule_timestep_embedding,
    tw_rule_loss_back, tw_rule_adamw, tw_rule_sgd;

// reduction.c
tw_rule tw_rule_total, tw_rule_row_total, tw_rule_argmax, tw_rule_argsort, tw_rule_top_k;

// movement.c
tw_rule tw_rule_copy, tw_rule_repeat, tw_rule_repeat_back, tw_rule_concat, tw_rule_patch, tw_rule_get_rows,
    tw_rule_get_rows_back, tw_rule_set_rows, tw_rule_diagonal, tw_rule_pad, tw_rule_pad_reflect, tw_rule_roll;

// matrix.c
tw_rule tw_rule_mul_mat, tw_rule_mul_mat_id, tw_rule_out_prod, tw_rule_solve_triangle, tw_rule_hyper_mix,
    tw_rule_hyper_pre, tw_rule_hyper_post;

// attention.c
tw_rule tw_rule_soft_max, tw_rule_rope, tw_rule_flash_attention, tw_rule_lightning_indexer, tw_rule_top_k_mask,
    tw_rule_get_relative, tw_rule_add_relative;

// image.c
tw_rule tw_rule_im2col, tw_rule_im2col_back, tw_rule_im2col_3d, tw_rule_col2im_1d, tw_rule_conv_2d, tw_rule_conv_3d,
    tw_rule_conv_depthwise, tw_rule_conv_transpose_1d, tw_rule_conv_transpose_2d, tw_rule_pool_1d, tw_rule_pool_2d,
    tw_rule_pool_2d_back, tw_rule_upscale, tw_rule_split_windows, tw_rule_join_windows;

// recurrent.c
tw_rule tw_rule_ssm_conv, tw_rule_ssm_scan, tw_rule_wkv6, tw_rule_wkv7, tw_rule_gated_linear, tw_rule_delta_net;
