#include "backends/coverage.h"

#include "core/forms.h"

// Kinds of type, as bits.
enum {
    FLOAT = 1,
    I32 = 2,
    I64 = 4,
    ENCODED = 8,  // quantized, and can be written
    DECODED = 16, // quantized, and can only be read
    SHORT = 32,   // I8 and I16, which are only moved
    INDEX = I32 | I64,
    PLAIN = FLOAT | INDEX | SHORT,
    WRITABLE = FLOAT | ENCODED,
    READABLE = WRITABLE | DECODED,
    ANY = READABLE | PLAIN,
};

typedef struct {
    uint8_t result; // 0 for an op that is not covered
    uint8_t sources[TW_MAX_SOURCES];
} definition;

static const definition DEFINITIONS[TW_KNOWN_OPS] = {
#define TW_NATIVE_OP(op, kernel, tasks, lowering, result, ...) [TW_OP_##op] = {result, {__VA_ARGS__}},
#include "backends/native_ops.def"
#undef TW_NATIVE_OP
};

static const uint8_t KINDS[TW_KNOWN_TYPES] = {
    [TW_TYPE_F32] = FLOAT,       [TW_TYPE_F16] = FLOAT,       [TW_TYPE_BF16] = FLOAT,     [TW_TYPE_I32] = I32,
    [TW_TYPE_I64] = I64,         [TW_TYPE_Q4_0] = ENCODED,    [TW_TYPE_Q4_1] = ENCODED,   [TW_TYPE_Q5_0] = ENCODED,
    [TW_TYPE_Q5_1] = ENCODED,    [TW_TYPE_Q8_0] = ENCODED,    [TW_TYPE_IQ4_NL] = ENCODED, [TW_TYPE_MXFP4] = ENCODED,
    [TW_TYPE_Q2_K] = DECODED,    [TW_TYPE_Q3_K] = DECODED,    [TW_TYPE_Q4_K] = DECODED,   [TW_TYPE_Q5_K] = DECODED,
    [TW_TYPE_Q6_K] = DECODED,    [TW_TYPE_IQ4_XS] = DECODED,  [TW_TYPE_Q1_0] = ENCODED,   [TW_TYPE_Q2_0] = ENCODED,
    [TW_TYPE_TQ1_0] = ENCODED,   [TW_TYPE_TQ2_0] = ENCODED,   [TW_TYPE_NVFP4] = ENCODED,  [TW_TYPE_IQ1_S] = DECODED,
    [TW_TYPE_IQ1_M] = DECODED,   [TW_TYPE_IQ2_XXS] = DECODED, [TW_TYPE_IQ2_XS] = DECODED, [TW_TYPE_IQ2_S] = DECODED,
    [TW_TYPE_IQ3_XXS] = DECODED, [TW_TYPE_IQ3_S] = DECODED,   [TW_TYPE_F8_E4M3] = FLOAT,  [TW_TYPE_I8] = SHORT,
    [TW_TYPE_I16] = SHORT,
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
                       TW_FORM_STRIDED_SCALE | TW_FORM_NO_COMB | TW_FORM_SET_BF16_ROWS | TW_FORM_HALF_TRI;
    for (uint32_t op = 0; op < TW_KNOWN_OPS; op++) {
        vocabulary.ops[op].revision = DEFINITIONS[op].result || op == TW_OP_NONE || tw_op_is_view(op);
    }
    vocabulary.ops[TW_OP_GATED_DELTA_NET].revision = 2;
    for (uint32_t type = 0; type < TW_KNOWN_TYPES; type++) {
        vocabulary.types[type].block_elements = kind_of(type) ? vocabulary.types[type].block_elements : 0;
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
