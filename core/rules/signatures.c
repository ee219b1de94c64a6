// A type or a layout is demanded only where ggml's constructor, or every kernel, insists on it. Whether a device has a
// kernel for what remains is the engine's to say.
#include "core/rules/rules.h"

// Results that ggml never computes in place, and operands that kernels index as flat arrays.
#define SAME_PACKED (TW_SAME | TW_PACKED)
#define FLOAT_PACKED (TW_FLOAT | TW_PACKED)
#define F32_PACKED (TW_F32 | TW_PACKED)
#define I32_PACKED (TW_I32 | TW_PACKED)

#define STRIDED (TW_ANY | TW_ANY_STRIDES)
#define ANY_OR_EMPTY (TW_ANY | TW_MAY_BE_EMPTY)

// clang-format off
#define VIEW       {NULL, TW_ANY, {TW_ANY}}
#define UNARY      {tw_rule_same_shape, TW_SAME, {TW_ANY}}
#define GRADIENT   {tw_rule_same_shape, TW_SAME, {TW_ANY, TW_SAME}}
#define ARITHMETIC {tw_rule_broadcast, TW_ANY, {STRIDED, STRIDED}}
#define GATED_UNIT {tw_rule_gated_unit, SAME_PACKED, {TW_ANY, TW_SAME | TW_OPTIONAL}}
#define PATCH      {tw_rule_patch, SAME_PACKED, {TW_ANY | TW_PACKED, TW_SAME | TW_MAY_BE_EMPTY}}
#define ROPE       {tw_rule_rope, TW_SAME, {TW_ANY, TW_I32, TW_F32 | TW_OPTIONAL}}
// clang-format on

const tw_signature tw_signatures[TW_KNOWN_OPS] = {
    [TW_OP_NONE] = {NULL, TW_ANY, {0}},
    [TW_OP_RESHAPE] = VIEW,
    [TW_OP_VIEW] = VIEW,
    [TW_OP_PERMUTE] = VIEW,
    [TW_OP_TRANSPOSE] = VIEW,

    [TW_OP_ADD] = ARITHMETIC,
    [TW_OP_SUB] = ARITHMETIC,
    [TW_OP_MUL] = ARITHMETIC,
    [TW_OP_DIV] = ARITHMETIC,
    [TW_OP_ADD_ID] = {tw_rule_add_id, SAME_PACKED, {TW_ANY, TW_ANY, TW_I32}},
    [TW_OP_ADD1] = {tw_rule_add_scalar, TW_SAME, {TW_ANY, TW_FLOAT}},

    [TW_OP_SQR] = UNARY,
    [TW_OP_SQRT] = UNARY,
    [TW_OP_LOG] = UNARY,
    [TW_OP_SIN] = UNARY,
    [TW_OP_COS] = UNARY,
    [TW_OP_SCALE] = UNARY,
    [TW_OP_CLAMP] = UNARY,
    [TW_OP_LEAKY_RELU] = UNARY,
    [TW_OP_FILL] = UNARY,
    [TW_OP_CUMSUM] = UNARY,
    [TW_OP_NORM] = UNARY,
    [TW_OP_RMS_NORM] = UNARY,
    [TW_OP_L2_NORM] = UNARY,
    [TW_OP_ABS] = UNARY,
    [TW_OP_SGN] = UNARY,
    [TW_OP_NEG] = UNARY,
    [TW_OP_STEP] = UNARY,
    [TW_OP_TANH] = UNARY,
    [TW_OP_ELU] = UNARY,
    [TW_OP_RELU] = UNARY,
    [TW_OP_SIGMOID] = UNARY,
    [TW_OP_GELU] = UNARY,
    [TW_OP_GELU_QUICK] = UNARY,
    [TW_OP_SILU] = UNARY,
    [TW_OP_HARDSWISH] = UNARY,
    [TW_OP_HARDSIGMOID] = UNARY,
    [TW_OP_EXP] = UNARY,
    [TW_OP_EXPM1] = UNARY,
    [TW_OP_SOFTPLUS] = UNARY,
    [TW_OP_GELU_ERF] = UNARY,
    [TW_OP_XIELU] = UNARY,
    [TW_OP_FLOOR] = UNARY,
    [TW_OP_CEIL] = UNARY,
    [TW_OP_ROUND] = UNARY,
    [TW_OP_TRUNC] = UNARY,

    [TW_OP_REGLU] = GATED_UNIT,
    [TW_OP_GEGLU] = GATED_UNIT,
    [TW_OP_SWIGLU] = GATED_UNIT,
    [TW_OP_SWIGLU_OAI] = GATED_UNIT,
    [TW_OP_GEGLU_ERF] = GATED_UNIT,
    [TW_OP_GEGLU_QUICK] = GATED_UNIT,
    [TW_OP_SWIGLU_CLAMP] = GATED_UNIT,

    [TW_OP_GROUP_NORM] = {tw_rule_group_norm, TW_SAME, {TW_ANY}},
    [TW_OP_DIAG_MASK_INF] = {tw_rule_diagonal_mask, TW_SAME, {TW_ANY}},
    [TW_OP_DIAG_MASK_ZERO] = {tw_rule_diagonal_mask, TW_SAME, {TW_ANY}},
    [TW_OP_TRI] = {tw_rule_triangle, SAME_PACKED, {TW_ANY | TW_PACKED}},
    [TW_OP_ARANGE] = {tw_rule_arange, F32_PACKED, {0}},
    [TW_OP_TIMESTEP_EMBEDDING] = {tw_rule_timestep_embedding, F32_PACKED, {TW_FLOAT}},

    [TW_OP_SILU_BACK] = GRADIENT,
    [TW_OP_SIGMOID_BACK] = GRADIENT,
    [TW_OP_RMS_NORM_BACK] = GRADIENT,
    [TW_OP_SOFT_MAX_BACK] = GRADIENT,
    [TW_OP_CROSS_ENTROPY_LOSS] = {tw_rule_total, TW_SAME, {TW_ANY, TW_SAME}},
    [TW_OP_CROSS_ENTROPY_LOSS_BACK] = {tw_rule_loss_back, F32_PACKED, {TW_F32, TW_F32, TW_F32}},
    [TW_OP_OPT_STEP_ADAMW] = {tw_rule_adamw, TW_SAME, {TW_ANY, TW_SAME, TW_SAME, TW_SAME, F32_PACKED}},
    [TW_OP_OPT_STEP_SGD] = {tw_rule_sgd, TW_SAME, {TW_ANY, TW_SAME, F32_PACKED}},

    [TW_OP_SUM] = {tw_rule_total, TW_SAME, {ANY_OR_EMPTY}},
    [TW_OP_COUNT_EQUAL] = {tw_rule_total, TW_I64, {ANY_OR_EMPTY, TW_SAME | TW_MAY_BE_EMPTY}},
    [TW_OP_SUM_ROWS] = {tw_rule_row_total, SAME_PACKED, {ANY_OR_EMPTY}},
    [TW_OP_MEAN] = {tw_rule_row_total, F32_PACKED, {TW_ANY}},
    [TW_OP_ARGMAX] = {tw_rule_argmax, I32_PACKED, {TW_ANY}},
    [TW_OP_ARGSORT] = {tw_rule_argsort, I32_PACKED, {TW_ANY}},
    [TW_OP_TOP_K] = {tw_rule_top_k, I32_PACKED, {TW_ANY}},

    [TW_OP_DUP] = {tw_rule_copy, TW_ANY, {STRIDED}},
    [TW_OP_CONT] = {tw_rule_copy, TW_ANY | TW_PACKED, {STRIDED}},
    [TW_OP_CPY] = {tw_rule_copy, TW_ANY, {STRIDED, TW_ANY | TW_OPTIONAL}},
    [TW_OP_REPEAT] = {tw_rule_repeat, SAME_PACKED, {STRIDED}},
    [TW_OP_REPEAT_BACK] = {tw_rule_repeat_back, SAME_PACKED, {ANY_OR_EMPTY}},
    [TW_OP_CONCAT] = {tw_rule_concat,
                      SAME_PACKED,
                      {STRIDED | TW_MAY_BE_EMPTY, TW_SAME | TW_ANY_STRIDES | TW_MAY_BE_EMPTY}},
    [TW_OP_ACC] = PATCH,
    [TW_OP_SET] = PATCH,
    [TW_OP_GET_ROWS] = {tw_rule_get_rows, TW_ANY | TW_PACKED, {TW_ANY, TW_I32 | TW_ANY_STRIDES}},
    [TW_OP_GET_ROWS_BACK] = {tw_rule_get_rows_back, F32_PACKED, {ANY_OR_EMPTY, TW_I32 | TW_MAY_BE_EMPTY}},
    [TW_OP_SET_ROWS] = {tw_rule_set_rows, TW_ANY, {ANY_OR_EMPTY, TW_INDEX | TW_MAY_BE_EMPTY, TW_ANY | TW_OPTIONAL}},
    [TW_OP_DIAG] = {tw_rule_diagonal, SAME_PACKED, {TW_ANY}},
    [TW_OP_PAD] = {tw_rule_pad, SAME_PACKED, {STRIDED | TW_MAY_BE_EMPTY}},
    [TW_OP_PAD_REFLECT_1D] = {tw_rule_pad_reflect, SAME_PACKED, {TW_ANY | TW_PACKED}},
    [TW_OP_ROLL] = {tw_rule_roll, SAME_PACKED, {TW_ANY}},

    [TW_OP_MUL_MAT] = {tw_rule_mul_mat, F32_PACKED, {ANY_OR_EMPTY, ANY_OR_EMPTY}},
    [TW_OP_MUL_MAT_ID] = {tw_rule_mul_mat_id, F32_PACKED, {ANY_OR_EMPTY, ANY_OR_EMPTY, TW_I32}},
    [TW_OP_OUT_PROD] = {tw_rule_out_prod, F32_PACKED, {ANY_OR_EMPTY, STRIDED | TW_MAY_BE_EMPTY}},
    [TW_OP_SOLVE_TRI] = {tw_rule_solve_triangle, F32_PACKED, {F32_PACKED, F32_PACKED}},
    [TW_OP_DSV4_HC_COMB] = {tw_rule_hyper_mix, F32_PACKED, {TW_F32, TW_F32, TW_F32}},
    [TW_OP_DSV4_HC_PRE] = {tw_rule_hyper_pre, F32_PACKED, {TW_F32, TW_F32}},
    [TW_OP_DSV4_HC_POST] = {tw_rule_hyper_post, F32_PACKED, {TW_F32, TW_F32, TW_F32, TW_F32 | TW_OPTIONAL}},

    [TW_OP_SOFT_MAX] = {tw_rule_soft_max,
                        SAME_PACKED,
                        {TW_ANY | TW_PACKED, FLOAT_PACKED | TW_OPTIONAL, TW_F32 | TW_OPTIONAL}},
    [TW_OP_ROPE] = ROPE,
    [TW_OP_ROPE_BACK] = ROPE,
    [TW_OP_FLASH_ATTN_EXT] = {tw_rule_flash_attention,
                              F32_PACKED,
                              {TW_FLOAT, ANY_OR_EMPTY, ANY_OR_EMPTY, FLOAT_PACKED | TW_OPTIONAL | TW_MAY_BE_EMPTY,
                               TW_F32 | TW_OPTIONAL, I32_PACKED | TW_OPTIONAL | TW_MAY_BE_EMPTY}},
    [TW_OP_LIGHTNING_INDEXER] = {tw_rule_lightning_indexer, F32_PACKED, {TW_F32, TW_ANY, TW_F32, TW_FLOAT}},
    [TW_OP_TOP_K_MASK] = {tw_rule_top_k_mask,
                          SAME_PACKED,
                          {TW_FLOAT, TW_I32 | TW_MAY_BE_EMPTY, TW_F32 | TW_OPTIONAL, TW_I32 | TW_OPTIONAL,
                           TW_I32 | TW_OPTIONAL | TW_MAY_BE_EMPTY}},
    [TW_OP_GET_REL_POS] = {tw_rule_get_relative, FLOAT_PACKED, {FLOAT_PACKED}},
    [TW_OP_ADD_REL_POS] = {tw_rule_add_relative, F32_PACKED, {F32_PACKED, F32_PACKED, F32_PACKED}},

    [TW_OP_IM2COL] = {tw_rule_im2col, FLOAT_PACKED, {STRIDED, TW_FLOAT}},
    [TW_OP_IM2COL_BACK] = {tw_rule_im2col_back, F32_PACKED, {FLOAT_PACKED, STRIDED}},
    [TW_OP_IM2COL_3D] = {tw_rule_im2col_3d, FLOAT_PACKED, {STRIDED, TW_FLOAT}},
    [TW_OP_COL2IM_1D] = {tw_rule_col2im_1d, SAME_PACKED, {FLOAT_PACKED}},
    [TW_OP_CONV_2D] = {tw_rule_conv_2d, FLOAT_PACKED, {TW_ANY, TW_FLOAT}},
    [TW_OP_CONV_3D] = {tw_rule_conv_3d, F32_PACKED, {TW_ANY, TW_FLOAT}},
    [TW_OP_CONV_2D_DW] = {tw_rule_conv_depthwise, TW_FLOAT, {TW_ANY, TW_FLOAT}},
    [TW_OP_CONV_TRANSPOSE_1D] = {tw_rule_conv_transpose_1d, F32_PACKED, {TW_ANY, TW_FLOAT}},
    [TW_OP_CONV_TRANSPOSE_2D] = {tw_rule_conv_transpose_2d, F32_PACKED, {TW_ANY, TW_FLOAT}},
    [TW_OP_POOL_1D] = {tw_rule_pool_1d, F32_PACKED, {TW_FLOAT}},
    [TW_OP_POOL_2D] = {tw_rule_pool_2d, F32_PACKED, {TW_FLOAT}},
    [TW_OP_POOL_2D_BACK] = {tw_rule_pool_2d_back, F32_PACKED, {F32_PACKED, TW_FLOAT}},
    [TW_OP_UPSCALE] = {tw_rule_upscale, SAME_PACKED, {STRIDED}},
    [TW_OP_WIN_PART] = {tw_rule_split_windows, F32_PACKED, {F32_PACKED}},
    [TW_OP_WIN_UNPART] = {tw_rule_join_windows, F32_PACKED, {F32_PACKED}},

    [TW_OP_SSM_CONV] = {tw_rule_ssm_conv, F32_PACKED, {TW_FLOAT, TW_FLOAT}},
    [TW_OP_SSM_SCAN] = {tw_rule_ssm_scan,
                        F32_PACKED,
                        {F32_PACKED, TW_F32 | TW_PLANES, F32_PACKED, F32_PACKED, TW_F32 | TW_PLANES, TW_F32 | TW_PLANES,
                         TW_I32}},
    [TW_OP_RWKV_WKV6] = {tw_rule_wkv6,
                         F32_PACKED,
                         {F32_PACKED, F32_PACKED, F32_PACKED, TW_ANY | TW_PACKED, F32_PACKED, F32_PACKED}},
    [TW_OP_RWKV_WKV7] = {tw_rule_wkv7,
                         F32_PACKED,
                         {F32_PACKED, F32_PACKED, F32_PACKED, F32_PACKED, F32_PACKED, F32_PACKED, F32_PACKED}},
    [TW_OP_GATED_LINEAR_ATTN] = {tw_rule_gated_linear,
                                 F32_PACKED,
                                 {F32_PACKED, F32_PACKED, F32_PACKED, F32_PACKED, F32_PACKED}},
    [TW_OP_GATED_DELTA_NET] = {tw_rule_delta_net,
                               F32_PACKED,
                               {TW_F32, TW_F32, TW_F32, F32_PACKED, F32_PACKED, F32_PACKED}},
};
