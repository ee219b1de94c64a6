#include "tests/backends/fusable_graph.h"

#include <stdlib.h>

#include "core/graph_notation.h"
#include "core/passes/passes.h"
#include "core/random.h"

// Every value is 16 by 4 floats, so that any can be the input of any pattern.
#define VALUE_BYTES 256
#define ROW_BYTES 64
#define MAX_PATTERNS 12

typedef struct {
    tw_random_graph *out;
    tw_vocabulary vocabulary;
    uint64_t state;
} builder;

static uint64_t pick(builder *build, uint64_t count) {
    return tw_random(&build->state) % count;
}

static int32_t append(builder *build, const tw_tensor *tensor) {
    tw_graph *graph = &build->out->graph;
    tw_tensor *added = tw_graph_add(graph);
    if (!added) {
        abort();
    }
    *added = *tensor;
    return (int32_t)graph->count - 1;
}

static int32_t leaf(builder *build, const char *shape) {
    tw_parsed_graph parsed = tw_notation_parse(&build->vocabulary, "NONE", shape);
    parsed.tensors[0].offset += build->out->sizes[1];
    build->out->sizes[1] += (parsed.sizes[TW_NOTATION_BUFFER] / ROW_BYTES + 1) * ROW_BYTES;
    return append(build, &parsed.tensors[0]);
}

// `text` is in graph notation, without sources. Those end with TW_NO_TENSOR.
static int32_t add_node(builder *build, const char *op, const char *text, const int32_t *sources) {
    tw_tensor node = tw_notation_parse(&build->vocabulary, op, text).tensors[0];
    tw_tensor *tensors = build->out->graph.tensors;
    node.buffer = 2;
    for (size_t slot = 0; sources[slot] != TW_NO_TENSOR; slot++) {
        node.src[slot] = sources[slot];
        tensors[sources[slot]].uses++;
    }
    if (tw_op_is_view(node.op) || node.op == TW_OP_SET_ROWS) {
        const int32_t shown = node.src[node.op == TW_OP_SET_ROWS ? 2 : 0];
        node.view = tensors[shown].view == TW_NO_TENSOR ? shown : tensors[shown].view;
    }
    node.flags = pick(build, 12) == 0 || node.op == TW_OP_SET_ROWS ? TW_TENSOR_OUTPUT : 0;
    node.uses = pick(build, 12) == 0;
    return append(build, &node);
}

#define NODE(op, text, ...) add_node(build, op, text, (int32_t[]){__VA_ARGS__, TW_NO_TENSOR})

// Any earlier value, which may be the middle of a pattern.
static int32_t any_value(builder *build) {
    const tw_graph *graph = &build->out->graph;
    for (;;) {
        const tw_tensor *tensor = &graph->tensors[pick(build, graph->count)];
        if (tensor->type == TW_TYPE_F32 && tensor->ne[0] == 16 && tensor->ne[1] == 4 && tensor->ne[2] == 1) {
            return (int32_t)(tensor - graph->tensors);
        }
    }
}

static int32_t combine(builder *build, const char *op, int32_t value) {
    if (pick(build, 2)) {
        return NODE(op, "16,4", value, leaf(build, pick(build, 2) ? "16" : "f16:8,2"));
    }
    const int32_t other = any_value(build);
    return pick(build, 2) ? NODE(op, "16,4", value, other) : NODE(op, "16,4", other, value);
}

static int32_t scaled_norm(builder *build, int32_t input) {
    const int32_t normed = NODE(pick(build, 2) ? "NORM" : "RMS_NORM", "16,4 | .001", input);
    const int32_t scaled = combine(build, "MUL", normed);
    return pick(build, 2) ? combine(build, "ADD", scaled) : scaled;
}

static int32_t biased_matmul(builder *build, int32_t input) {
    return combine(build, "ADD", NODE("MUL_MAT", "16,4", leaf(build, "16,16"), input));
}

static int32_t gated_matmul(builder *build, int32_t input) {
    const int32_t gate = NODE("MUL_MAT", "16,4", leaf(build, "16,16"), input);
    const int32_t up = NODE("MUL_MAT", "16,4", leaf(build, "f16:16,16"), input);
    return pick(build, 2) ? NODE("GLU.SWIGLU", "16,4", gate, up) : NODE("GLU.REGLU", "16,4", up, gate);
}

static int32_t gated_experts(builder *build, int32_t input) {
    const int32_t tokens = NODE("RESHAPE", "16,1,4", input), ids = leaf(build, "i32:2,4");
    const int32_t gate = NODE("MUL_MAT_ID", "8,2,4", leaf(build, "16,8,3"), tokens, ids);
    const int32_t up = NODE("MUL_MAT_ID", "8,2,4", leaf(build, "16,8,3"), tokens, ids);
    return NODE("RESHAPE", "16,4", NODE("GLU.GEGLU", "8,2,4", gate, up));
}

// Then reads the table through another name, so that only its bytes show the dependency.
static int32_t stored_rope(builder *build, int32_t input) {
    const int32_t heads = NODE("RESHAPE", "8,2,4", input), table = leaf(build, "f16:16,3");
    const int32_t turned = NODE("ROPE", "8,2,4 | 0 6 2 0 0 100. 1. 0. 1.", heads, leaf(build, "i32:4"));
    const int32_t rows = NODE("VIEW", "16,4", turned);
    NODE("SET_ROWS", "f16:16,3", rows, leaf(build, "i32:4"), table);
    return NODE("GET_ROWS", "16,4", table, leaf(build, "i32:4"));
}

// Keeps the values small.
static int32_t squash(builder *build, int32_t input) {
    return NODE("UNARY.TANH", "16,4", input);
}

// ---- Memory

bool tw_outlives_graph(const tw_graph *graph, size_t index) {
    uint32_t readers = 0;
    for (size_t i = index; i < graph->count; i++) {
        for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
            readers += graph->tensors[i].src[slot] == (int32_t)index;
        }
    }
    return graph->tensors[index].flags & TW_TENSOR_OUTPUT || graph->tensors[index].uses > readers;
}

static size_t owner_of(const tw_graph *graph, size_t index) {
    return graph->tensors[index].view == TW_NO_TENSOR ? index : (size_t)graph->tensors[index].view;
}

static void find_last_uses(const tw_graph *graph, size_t *last_use) {
    for (size_t i = 0; i < graph->count; i++) {
        for (int slot = 0; slot < TW_MAX_SOURCES && graph->tensors[i].src[slot] != TW_NO_TENSOR; slot++) {
            size_t *last = &last_use[owner_of(graph, (size_t)graph->tensors[i].src[slot])];
            *last = TW_MAX(*last, i);
        }
        if (tw_outlives_graph(graph, i)) {
            last_use[owner_of(graph, i)] = SIZE_MAX;
        }
    }
}

static bool fits(const tw_graph *graph, const size_t *last_use, size_t index) {
    const tw_tensor *node = &graph->tensors[index];
    const bool may_work_in_place = node->op != TW_OP_MUL_MAT && node->op != TW_OP_MUL_MAT_ID;
    for (size_t i = 0; i < index; i++) {
        const tw_tensor *other = &graph->tensors[i];
        const bool in_place = may_work_in_place && last_use[i] == index && other->offset == node->offset;
        if (last_use[i] >= index && !in_place && tw_footprints_meet(tw_footprint_of(node), tw_footprint_of(other))) {
            return false;
        }
    }
    return true;
}

// First fit, now and then from a row further on, so that results also overlap dead values in part.
static void allocate(builder *build) {
    tw_graph *graph = &build->out->graph;
    size_t last_use[1 + 12 * MAX_PATTERNS] = {0};
    find_last_uses(graph, last_use);
    for (size_t i = 0; i < graph->count; i++) {
        tw_tensor *tensor = &graph->tensors[i];
        if (tensor->view != TW_NO_TENSOR) {
            tensor->buffer = graph->tensors[tensor->view].buffer;
            tensor->offset = graph->tensors[tensor->view].offset;
        } else if (tensor->op != TW_OP_NONE) {
            tensor->offset = pick(build, 2) ? 0 : pick(build, 12) * ROW_BYTES;
            while (!fits(graph, last_use, i)) {
                tensor->offset += ROW_BYTES;
            }
            build->out->sizes[2] = TW_MAX(build->out->sizes[2], tensor->offset + VALUE_BYTES);
        }
    }
}

void tw_fusable_graph_init(tw_random_graph *random, uint64_t seed) {
    static int32_t (*const PATTERNS[])(builder *, int32_t) = {scaled_norm,   biased_matmul, gated_matmul,
                                                              gated_experts, stored_rope,   squash};
    *random = (tw_random_graph){0};
    builder build = {.out = random, .state = seed};
    tw_vocabulary_init(&build.vocabulary);
    int32_t value = leaf(&build, "16,4");
    for (uint64_t left = 1 + pick(&build, MAX_PATTERNS); left > 0; left--) {
        const int32_t input = pick(&build, 3) ? value : any_value(&build);
        value = PATTERNS[pick(&build, TW_COUNT(PATTERNS))](&build, input);
    }
    random->graph.tensors[value].flags = TW_TENSOR_OUTPUT;
    allocate(&build);
}
