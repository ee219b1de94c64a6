#include "backends/cpu/assign.h"

#include "backends/cpu/kernels/kernels.h"

typedef struct {
    tw_kernel *kernel;
    tw_task_count *count; // NULL for a task per row
} definition;

// clang-format off
#define ARITHMETIC {tw_cpu_arithmetic, NULL}
#define UNARY      {tw_cpu_unary, NULL}
#define GATED_UNIT {tw_cpu_gated_unit, NULL}
#define NORM       {tw_cpu_norm, NULL}
#define ROW_TOTAL  {tw_cpu_row_total, NULL}
#define RANK       {tw_cpu_rank, NULL}
#define COPY       {tw_cpu_copy, NULL}
#define MATMUL    {tw_cpu_matmul, tw_cpu_count_tiles}

static const definition DEFINITIONS[TW_KNOWN_OPS] = {
    [TW_OP_ADD] = ARITHMETIC, [TW_OP_SUB] = ARITHMETIC, [TW_OP_MUL] = ARITHMETIC, [TW_OP_DIV] = ARITHMETIC,
    [TW_OP_ADD_ID] = {tw_cpu_add_id, NULL},

    [TW_OP_SQR] = UNARY, [TW_OP_SQRT] = UNARY, [TW_OP_LOG] = UNARY, [TW_OP_SIN] = UNARY, [TW_OP_COS] = UNARY,
    [TW_OP_SCALE] = UNARY, [TW_OP_CLAMP] = UNARY, [TW_OP_LEAKY_RELU] = UNARY, [TW_OP_ABS] = UNARY,
    [TW_OP_SGN] = UNARY, [TW_OP_NEG] = UNARY, [TW_OP_STEP] = UNARY, [TW_OP_TANH] = UNARY, [TW_OP_ELU] = UNARY,
    [TW_OP_RELU] = UNARY, [TW_OP_SIGMOID] = UNARY, [TW_OP_GELU] = UNARY, [TW_OP_GELU_QUICK] = UNARY,
    [TW_OP_GELU_ERF] = UNARY, [TW_OP_SILU] = UNARY, [TW_OP_HARDSWISH] = UNARY, [TW_OP_HARDSIGMOID] = UNARY,
    [TW_OP_EXP] = UNARY, [TW_OP_EXPM1] = UNARY, [TW_OP_SOFTPLUS] = UNARY, [TW_OP_XIELU] = UNARY,
    [TW_OP_FLOOR] = UNARY, [TW_OP_CEIL] = UNARY, [TW_OP_ROUND] = UNARY, [TW_OP_TRUNC] = UNARY,

    [TW_OP_REGLU] = GATED_UNIT, [TW_OP_GEGLU] = GATED_UNIT, [TW_OP_GEGLU_ERF] = GATED_UNIT,
    [TW_OP_GEGLU_QUICK] = GATED_UNIT, [TW_OP_SWIGLU] = GATED_UNIT, [TW_OP_SWIGLU_OAI] = GATED_UNIT,
    [TW_OP_SWIGLU_CLAMP] = GATED_UNIT,

    [TW_OP_DIAG_MASK_INF] = {tw_cpu_diagonal_mask, NULL},
    [TW_OP_FILL] = UNARY,
    [TW_OP_ARANGE] = {tw_cpu_arange, NULL},
    [TW_OP_TIMESTEP_EMBEDDING] = {tw_cpu_timestep_embedding, NULL},

    [TW_OP_NORM] = NORM, [TW_OP_RMS_NORM] = NORM, [TW_OP_L2_NORM] = NORM,
    [TW_OP_GROUP_NORM] = {tw_cpu_group_norm, tw_cpu_count_groups},
    [TW_OP_SUM_ROWS] = ROW_TOTAL, [TW_OP_MEAN] = ROW_TOTAL,
    [TW_OP_CUMSUM] = {tw_cpu_cumulative_sum, NULL},
    [TW_OP_ARGSORT] = RANK, [TW_OP_TOP_K] = RANK,
    [TW_OP_ARGMAX] = {tw_cpu_argmax, NULL},

    [TW_OP_CPY] = COPY, [TW_OP_DUP] = COPY, [TW_OP_CONT] = COPY,
    [TW_OP_REPEAT] = {tw_cpu_repeat, NULL},
    [TW_OP_CONCAT] = {tw_cpu_concat, NULL},
    [TW_OP_PAD] = {tw_cpu_pad, NULL},
    [TW_OP_ACC] = {tw_cpu_accumulate, tw_cpu_count_one},
    [TW_OP_GET_ROWS] = {tw_cpu_get_rows, NULL},
    [TW_OP_SET_ROWS] = {tw_cpu_set_rows, tw_cpu_count_matrices},

    [TW_OP_MUL_MAT] = MATMUL, [TW_OP_MUL_MAT_ID] = MATMUL,

    [TW_OP_SOFT_MAX] = {tw_cpu_soft_max, NULL},
    [TW_OP_FLASH_ATTN_EXT] = {tw_cpu_flash_attention, NULL},
    [TW_OP_ROPE] = {tw_cpu_rope, tw_cpu_count_matrices},

    [TW_OP_IM2COL] = {tw_cpu_im2col, NULL},
    [TW_OP_POOL_2D] = {tw_cpu_pool, NULL},
    [TW_OP_UPSCALE] = {tw_cpu_upscale, NULL},

    [TW_OP_SSM_CONV] = {tw_cpu_ssm_conv, NULL},
    [TW_OP_SSM_SCAN] = {tw_cpu_ssm_scan, tw_cpu_count_heads},
    [TW_OP_GATED_DELTA_NET] = {tw_cpu_delta_net, tw_cpu_count_value_heads},
};
// clang-format on

// The other two fusions need no kernel of their own: see tw_epilogue.
void tw_cpu_assign(tw_job *job, tw_fusion fusion) {
    const tw_operand *node = job->nodes[0];
    const definition *op = &DEFINITIONS[node->op];
    job->kernel = fusion == TW_FUSED_GATE ? tw_cpu_gated_matmul : op->kernel;
    job->tasks = op->count ? op->count(node) : tw_row_count(node);
    if (fusion == TW_FUSED_ROPE) {
        job->kernel = tw_cpu_rope_into_rows;
        job->tasks = tw_cpu_count_row_classes(node);
    }
}
