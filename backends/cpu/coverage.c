#include "backends/cpu/coverage.h"

#include "backends/cpu/kernels/kernels.h"

// Kinds of type, as bits.
enum {
    FLOAT = 1,
    I32 = 2,
    I64 = 4,
    ENCODED = 8,  // quantized, and can be written
    DECODED = 16, // quantized, and can only be read
    INDEX = I32 | I64,
    PLAIN = FLOAT | INDEX,
    WRITABLE = FLOAT | ENCODED,
    READABLE = WRITABLE | DECODED,
    ANY = READABLE | INDEX,
};

typedef struct {
    tw_kernel *kernel;
    tw_task_count *count; // NULL for a task per row
    uint8_t result;
    uint8_t sources[TW_MAX_SOURCES];
} definition;

// clang-format off
#define ARITHMETIC {tw_cpu_arithmetic, NULL, FLOAT, {FLOAT, FLOAT}}
#define UNARY      {tw_cpu_unary, NULL, FLOAT, {FLOAT}}
#define GATED_UNIT {tw_cpu_gated_unit, NULL, FLOAT, {FLOAT, FLOAT}}
#define NORM       {tw_cpu_norm, NULL, FLOAT, {FLOAT}}
#define ROW_TOTAL  {tw_cpu_row_total, NULL, FLOAT, {FLOAT}}
#define RANK       {tw_cpu_rank, NULL, I32, {FLOAT}}
#define COPY       {tw_cpu_copy, NULL, WRITABLE | I32, {READABLE | I32, ANY}}
#define PRODUCT    {tw_cpu_product, tw_cpu_count_tiles, FLOAT, {READABLE, READABLE, I32}}

static const definition DEFINITIONS[TW_KNOWN_OPS] = {
    [TW_OP_ADD] = ARITHMETIC, [TW_OP_SUB] = ARITHMETIC, [TW_OP_MUL] = ARITHMETIC, [TW_OP_DIV] = ARITHMETIC,
    [TW_OP_ADD_ID] = {tw_cpu_add_id, NULL, FLOAT, {FLOAT, FLOAT, I32}},

    [TW_OP_SQR] = UNARY, [TW_OP_SQRT] = UNARY, [TW_OP_LOG] = UNARY, [TW_OP_SIN] = UNARY, [TW_OP_COS] = UNARY,
    [TW_OP_SCALE] = UNARY, [TW_OP_CLAMP] = UNARY, [TW_OP_LEAKY_RELU] = UNARY, [TW_OP_ABS] = UNARY,
    [TW_OP_SGN] = UNARY, [TW_OP_NEG] = UNARY, [TW_OP_STEP] = UNARY, [TW_OP_TANH] = UNARY, [TW_OP_ELU] = UNARY,
    [TW_OP_RELU] = UNARY, [TW_OP_SIGMOID] = UNARY, [TW_OP_GELU] = UNARY, [TW_OP_GELU_QUICK] = UNARY,
    [TW_OP_GELU_ERF] = UNARY, [TW_OP_SILU] = UNARY, [TW_OP_HARDSWISH] = UNARY, [TW_OP_HARDSIGMOID] = UNARY,
    [TW_OP_EXP] = UNARY, [TW_OP_EXPM1] = UNARY, [TW_OP_SOFTPLUS] = UNARY, [TW_OP_XIELU] = UNARY,
    [TW_OP_FLOOR] = UNARY, [TW_OP_CEIL] = UNARY, [TW_OP_ROUND] = UNARY, [TW_OP_TRUNC] = UNARY,

    [TW_OP_REGLU] = GATED_UNIT, [TW_OP_GEGLU] = GATED_UNIT, [TW_OP_GEGLU_ERF] = GATED_UNIT,
    [TW_OP_GEGLU_QUICK] = GATED_UNIT, [TW_OP_SWIGLU] = GATED_UNIT, [TW_OP_SWIGLU_OAI] = GATED_UNIT,

    [TW_OP_DIAG_MASK_INF] = {tw_cpu_diagonal_mask, NULL, FLOAT, {FLOAT}},
    [TW_OP_ARANGE] = {tw_cpu_arange, NULL, FLOAT, {0}},
    [TW_OP_TIMESTEP_EMBEDDING] = {tw_cpu_timestep_embedding, NULL, FLOAT, {FLOAT}},

    [TW_OP_NORM] = NORM, [TW_OP_RMS_NORM] = NORM, [TW_OP_L2_NORM] = NORM,
    [TW_OP_GROUP_NORM] = {tw_cpu_group_norm, tw_cpu_count_groups, FLOAT, {FLOAT}},
    [TW_OP_SUM_ROWS] = ROW_TOTAL, [TW_OP_MEAN] = ROW_TOTAL,
    [TW_OP_ARGSORT] = RANK, [TW_OP_TOP_K] = RANK,
    [TW_OP_ARGMAX] = {tw_cpu_argmax, NULL, I32, {FLOAT}},

    [TW_OP_CPY] = COPY, [TW_OP_DUP] = COPY, [TW_OP_CONT] = COPY,
    [TW_OP_REPEAT] = {tw_cpu_repeat, NULL, PLAIN, {PLAIN}},
    [TW_OP_CONCAT] = {tw_cpu_concat, NULL, PLAIN, {PLAIN, PLAIN}},
    [TW_OP_PAD] = {tw_cpu_pad, NULL, FLOAT, {FLOAT}},
    [TW_OP_ACC] = {tw_cpu_accumulate, tw_cpu_count_one, FLOAT, {FLOAT, FLOAT}},
    [TW_OP_GET_ROWS] = {tw_cpu_get_rows, NULL, FLOAT | I32, {READABLE | I32, I32}},
    [TW_OP_SET_ROWS] = {tw_cpu_set_rows, tw_cpu_count_matrices, WRITABLE, {FLOAT, INDEX, WRITABLE}},

    [TW_OP_MUL_MAT] = PRODUCT, [TW_OP_MUL_MAT_ID] = PRODUCT,

    [TW_OP_SOFT_MAX] = {tw_cpu_soft_max, NULL, FLOAT, {FLOAT, FLOAT, FLOAT}},
    [TW_OP_FLASH_ATTN_EXT] = {tw_cpu_flash_attention, NULL, FLOAT, {FLOAT, READABLE, READABLE, FLOAT, FLOAT}},
    [TW_OP_ROPE] = {tw_cpu_rope, tw_cpu_count_matrices, FLOAT, {FLOAT, I32, FLOAT}},

    [TW_OP_IM2COL] = {tw_cpu_im2col, NULL, FLOAT, {FLOAT, FLOAT}},
    [TW_OP_POOL_2D] = {tw_cpu_pool, NULL, FLOAT, {FLOAT}},
    [TW_OP_UPSCALE] = {tw_cpu_upscale, NULL, FLOAT, {FLOAT}},

    [TW_OP_SSM_CONV] = {tw_cpu_ssm_conv, NULL, FLOAT, {FLOAT, FLOAT}},
    [TW_OP_SSM_SCAN] = {tw_cpu_ssm_scan, tw_cpu_count_heads, FLOAT, {FLOAT, FLOAT, FLOAT, FLOAT, FLOAT, FLOAT, I32}},
};
// clang-format on

static tw_vocabulary vocabulary;

static unsigned kind_of(uint32_t type) {
    switch (type) {
    case TW_TYPE_F32:
    case TW_TYPE_F16:
    case TW_TYPE_BF16:
        return FLOAT;
    case TW_TYPE_I32:
        return I32;
    case TW_TYPE_I64:
        return I64;
    default:
        return type >= TW_KNOWN_TYPES ? 0 : tw_codecs[type].encode ? ENCODED : tw_codecs[type].decode ? DECODED : 0;
    }
}

// The kernels define revision 1 of each op, with all of its parameters. No op is dependable: most decline I32.
void tw_cpu_learn_words(void) {
    tw_vocabulary_init(&vocabulary);
    for (uint32_t op = 0; op < TW_KNOWN_OPS; op++) {
        vocabulary.ops[op].revision = DEFINITIONS[op].kernel || op == TW_OP_NONE || tw_op_is_view(op);
    }
    for (uint32_t type = 0; type < TW_KNOWN_TYPES; type++) {
        vocabulary.types[type].block_elements = kind_of(type) ? vocabulary.types[type].block_elements : 0;
    }
}

const tw_vocabulary *tw_cpu_vocabulary(void) {
    return &vocabulary;
}

bool tw_cpu_accepts(const tw_graph *graph, const tw_tensor *node) {
    if (!tw_tensor_computes(node)) {
        return true;
    }
    if (node->op >= TW_KNOWN_OPS || !DEFINITIONS[node->op].kernel) {
        return false;
    }
    const definition *op = &DEFINITIONS[node->op];
    if (op->kernel == tw_cpu_copy && graph->tensors[node->src[0]].type == node->type) {
        return kind_of(node->type) != 0;
    }
    bool accepted = kind_of(node->type) & op->result;
    for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
        accepted &=
            node->src[slot] == TW_NO_TENSOR || kind_of(graph->tensors[node->src[slot]].type) & op->sources[slot];
    }
    return accepted;
}

// The other two fusions need no kernel of their own: see tw_outlet.
void tw_cpu_assign(tw_job *job, tw_fusion fusion) {
    const tw_operand *node = job->nodes[0];
    const definition *op = &DEFINITIONS[node->op];
    job->kernel = fusion == TW_FUSED_GATE ? tw_cpu_gated_product : op->kernel;
    job->tasks = op->count ? op->count(node) : tw_row_count(node);
    if (fusion == TW_FUSED_ROPE) {
        job->kernel = tw_cpu_rope_into_rows;
        job->tasks = 1;
    }
}
