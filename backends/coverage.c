#include "backends/coverage.h"

#include "core/forms.h"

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
    uint8_t result; // 0 for an op that is not covered
    uint8_t sources[TW_MAX_SOURCES];
} definition;

// clang-format off
#define ARITHMETIC {FLOAT, {FLOAT, FLOAT}}
#define UNARY      {FLOAT, {FLOAT}}
#define GATED_UNIT {FLOAT, {FLOAT, FLOAT}}
#define NORM       {FLOAT, {FLOAT}}
#define ROW_TOTAL  {FLOAT, {FLOAT}}
#define RANK       {I32, {FLOAT}}
#define COPY       {WRITABLE | I32, {READABLE | I32, ANY}}
#define MATMUL    {FLOAT, {READABLE, READABLE, I32}}

static const definition DEFINITIONS[TW_KNOWN_OPS] = {
    [TW_OP_ADD] = ARITHMETIC, [TW_OP_SUB] = ARITHMETIC, [TW_OP_MUL] = ARITHMETIC, [TW_OP_DIV] = ARITHMETIC,
    [TW_OP_ADD_ID] = {FLOAT, {FLOAT, FLOAT, I32}},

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

    [TW_OP_DIAG_MASK_INF] = {FLOAT, {FLOAT}},
    [TW_OP_FILL] = UNARY,
    [TW_OP_ARANGE] = {FLOAT, {0}},
    [TW_OP_TIMESTEP_EMBEDDING] = {FLOAT, {FLOAT}},

    [TW_OP_NORM] = NORM, [TW_OP_RMS_NORM] = NORM, [TW_OP_L2_NORM] = NORM,
    [TW_OP_GROUP_NORM] = {FLOAT, {FLOAT}},
    [TW_OP_SUM_ROWS] = ROW_TOTAL, [TW_OP_MEAN] = ROW_TOTAL,
    [TW_OP_CUMSUM] = UNARY,
    [TW_OP_ARGSORT] = RANK, [TW_OP_TOP_K] = RANK,
    [TW_OP_ARGMAX] = {I32, {FLOAT}},

    [TW_OP_CPY] = COPY, [TW_OP_DUP] = COPY, [TW_OP_CONT] = COPY,
    [TW_OP_REPEAT] = {PLAIN, {PLAIN}},
    [TW_OP_CONCAT] = {PLAIN, {PLAIN, PLAIN}},
    [TW_OP_PAD] = {FLOAT, {FLOAT}},
    [TW_OP_ACC] = {FLOAT, {FLOAT, FLOAT}},
    [TW_OP_GET_ROWS] = {FLOAT | I32, {READABLE | I32, I32}},
    [TW_OP_SET_ROWS] = {WRITABLE, {FLOAT, INDEX, WRITABLE}},

    [TW_OP_MUL_MAT] = MATMUL, [TW_OP_MUL_MAT_ID] = MATMUL,

    [TW_OP_SOFT_MAX] = {FLOAT, {FLOAT, FLOAT, FLOAT}},
    [TW_OP_FLASH_ATTN_EXT] = {FLOAT, {FLOAT, READABLE, READABLE, FLOAT, FLOAT, I32}},
    [TW_OP_ROPE] = {FLOAT, {FLOAT, I32, FLOAT}},

    [TW_OP_IM2COL] = {FLOAT, {FLOAT, FLOAT}},
    [TW_OP_POOL_2D] = {FLOAT, {FLOAT}},
    [TW_OP_UPSCALE] = {FLOAT, {FLOAT}},

    [TW_OP_SSM_CONV] = {FLOAT, {FLOAT, FLOAT}},
    [TW_OP_SSM_SCAN] = {FLOAT, {FLOAT, FLOAT, FLOAT, FLOAT, FLOAT, FLOAT, I32}},
    [TW_OP_GATED_DELTA_NET] = {FLOAT, {FLOAT, FLOAT, FLOAT, FLOAT, FLOAT, FLOAT}},
};
// clang-format on

static const uint8_t KINDS[TW_KNOWN_TYPES] = {
    [TW_TYPE_F32] = FLOAT,    [TW_TYPE_F16] = FLOAT,      [TW_TYPE_BF16] = FLOAT,     [TW_TYPE_I32] = I32,
    [TW_TYPE_I64] = I64,      [TW_TYPE_Q4_0] = ENCODED,   [TW_TYPE_Q4_1] = ENCODED,   [TW_TYPE_Q5_0] = ENCODED,
    [TW_TYPE_Q5_1] = ENCODED, [TW_TYPE_Q8_0] = ENCODED,   [TW_TYPE_IQ4_NL] = ENCODED, [TW_TYPE_MXFP4] = DECODED,
    [TW_TYPE_Q2_K] = DECODED, [TW_TYPE_Q3_K] = DECODED,   [TW_TYPE_Q4_K] = DECODED,   [TW_TYPE_Q5_K] = DECODED,
    [TW_TYPE_Q6_K] = DECODED, [TW_TYPE_IQ4_XS] = DECODED,
};

static tw_vocabulary vocabulary;

static unsigned kind_of(uint32_t type) {
    return type < TW_KNOWN_TYPES ? KINDS[type] : 0;
}

// The kernels define each op with all of its parameters, in the oldest revision that ggml has had since 0.12. No op is
// dependable: most decline I32.
void tw_native_init_vocabulary(void) {
    tw_vocabulary_init(&vocabulary);
    vocabulary.forms = TW_FORM_KV_ROWS | TW_FORM_SKIPPED_IDS | TW_FORM_EXACT_YARN | TW_FORM_PRECISIONS |
                       TW_FORM_STRIDED_SCALE | TW_FORM_SET_BF16_ROWS;
    for (uint32_t op = 0; op < TW_KNOWN_OPS; op++) {
        vocabulary.ops[op].revision = DEFINITIONS[op].result || op == TW_OP_NONE || tw_op_is_view(op);
    }
    vocabulary.ops[TW_OP_GATED_DELTA_NET].revision = 2;
    for (uint32_t type = 0; type < TW_KNOWN_TYPES; type++) {
        // No kernel takes I8, but checkpoints name a buffer's bytes with it.
        const bool is_known = kind_of(type) || type == TW_TYPE_I8;
        vocabulary.types[type].block_elements = is_known ? vocabulary.types[type].block_elements : 0;
    }
}

const tw_vocabulary *tw_native_vocabulary(void) {
    return &vocabulary;
}

const char *tw_native_ggml_version(void) {
    return "";
}

// Depends only on the op and the types. A client remembers an answer for nodes of any size, so it must hold for them.
static bool accepts(const tw_graph *graph, const tw_tensor *node) {
    if (!tw_tensor_computes(node)) {
        return true;
    }
    if (node->op >= TW_KNOWN_OPS) {
        return false;
    }
    const bool copies = node->op == TW_OP_CPY || node->op == TW_OP_DUP || node->op == TW_OP_CONT;
    if (copies && graph->tensors[node->src[0]].type == node->type) {
        return kind_of(node->type) != 0;
    }
    const definition *op = &DEFINITIONS[node->op];
    bool accepted = kind_of(node->type) & op->result;
    for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
        accepted &=
            node->src[slot] == TW_NO_TENSOR || kind_of(graph->tensors[node->src[slot]].type) & op->sources[slot];
    }
    return accepted;
}

bool tw_native_query(tw_device *device, const tw_graph *graph, tw_support *support, uint64_t *slack, tw_error *error) {
    (void)device, (void)error;
    *support = accepts(graph, &graph->tensors[graph->count - 1]) ? TW_SUPPORT_DEVICE : TW_SUPPORT_NONE;
    *slack = 0;
    return true;
}

bool tw_native_check_graph(const tw_graph *graph, tw_error *error) {
    for (size_t i = 0; i < graph->count; i++) {
        const tw_tensor *node = &graph->tensors[i];
        if (!accepts(graph, node)) {
            return tw_fail(error, TW_UNSUPPORTED, "the native engine cannot compute %s with the types of '%s'",
                           vocabulary.ops[node->op].name, node->name);
        }
    }
    return true;
}
