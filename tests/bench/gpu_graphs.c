#include "tests/bench/gpu_graphs.h"

#include "core/shape.h"
#include "tests/core/long_graph.h"

#define MOST_COPIES 256

// With so small a scale no weight of attention rounds to 0, which would let a kernel skip its value.
#define ATTENTION_PARAMETERS "| .0000001 0. 0."

#define LEAF(...) tw_append_parsed_node(&job->built, "NONE", TW_NO_SOURCES, __VA_ARGS__)
#define NODE(op, sources, ...) tw_append_parsed_node(&job->built, op, TW_SOURCES sources, __VA_ARGS__)

static tw_tensor *at(const tw_job *job, int32_t index) {
    return &job->built.graph.tensors[index];
}

static int32_t streamed(tw_job *job, int32_t leaf) {
    job->bytes += (double)tw_packed_bytes(at(job, leaf), tw_known_type((tw_type)at(job, leaf)->type));
    return leaf;
}

static int32_t matmul(tw_job *job, const char *type, int32_t input, int outputs) {
    const int depth = (int)at(job, input)->ne[0], tokens = (int)at(job, input)->ne[1];
    const int32_t weights = streamed(job, LEAF("%s:%d,%d", type, depth, outputs));
    job->operations += 2.0 * depth * outputs * tokens;
    return NODE("MUL_MAT", (weights, input), "%d,%d", outputs, tokens);
}

static int32_t cache(tw_job *job, const tw_model_shape *model) {
    return streamed(job, LEAF("f16:%d,%d", model->head_width * model->kv_heads, model->context));
}

// `queries` is [head width, heads, tokens], and the caches have a row for each position.
static int32_t attention(tw_job *job, const tw_model_shape *model, int32_t queries, const int32_t caches[2],
                         int32_t mask) {
    const int width = model->head_width, tokens = (int)at(job, queries)->ne[2];
    int32_t by_head[2];
    for (int i = 0; i < 2; i++) {
        by_head[i] = NODE("VIEW", (caches[i]), "f16:%d,%d,%d/2,%d,%d", width, model->context, model->kv_heads,
                          2 * width * model->kv_heads, 2 * width);
    }
    queries =
        NODE("VIEW", (queries), "%d,%d,%d/4,%d,%d", width, tokens, model->heads, 4 * width * model->heads, 4 * width);
    job->operations += 4.0 * width * model->heads * tokens * model->context;
    return NODE("FLASH_ATTN_EXT", (queries, by_head[0], by_head[1], mask), "%d,%d,%d " ATTENTION_PARAMETERS, width,
                model->heads, tokens);
}

// Each result takes the place of the first, so that the copies run one after the other. True if more are wanted.
static bool end_copy(tw_job *job, const tw_model_shape *model, int32_t result, uint64_t *place) {
    *place = job->copies++ ? *place : at(job, result)->offset;
    at(job, result)->offset = *place;
    if (job->bytes < (double)model->streamed_bytes && job->copies < MOST_COPIES) {
        return true;
    }
    job->bytes /= job->copies;
    job->operations /= job->copies;
    return false;
}

// A matmul's inputs are its own, so that the time includes quantizing them.
tw_job tw_matmul_job(const tw_model_shape *model, const char *type, int depth, int outputs, int tokens) {
    tw_job self = {0}, *job = &self;
    for (uint64_t place = 0; end_copy(job, model, matmul(job, type, LEAF("%d,%d", depth, tokens), outputs), &place);) {
    }
    return self;
}

tw_job tw_attention_job(const tw_model_shape *model, int tokens) {
    tw_job self = {0}, *job = &self;
    const int32_t queries = LEAF("%d,%d,%d", model->head_width, model->heads, tokens);
    const int32_t mask = LEAF("f16:%d,%d", model->context, tokens);
    uint64_t place = 0;
    for (bool going = true; going;) {
        const int32_t keys = cache(job, model), values = cache(job, model);
        going = end_copy(job, model, attention(job, model, queries, (int32_t[]){keys, values}, mask), &place);
    }
    return self;
}

// ---- A whole step

typedef struct {
    int32_t position, slot, mask;
} token_inputs;

static int32_t norm(tw_job *job, int32_t input) {
    const int width = (int)at(job, input)->ne[0];
    const int32_t factors = LEAF("%d", width), normed = NODE("RMS_NORM", (input), "%d | .00001", width);
    return NODE("MUL", (normed, factors), "%d", width);
}

static int32_t turned(tw_job *job, const tw_model_shape *model, int32_t flat, const token_inputs *token) {
    const int width = model->head_width, heads = (int)at(job, flat)->ne[0] / width;
    const int32_t split = NODE("RESHAPE", (flat), "%d,%d", width, heads);
    return NODE("ROPE", (split, token->position), "%d,%d | 0 %d 0 0 8192 500000. 1. 0. 1. 32. 1.", width, heads, width);
}

static int32_t remember(tw_job *job, const tw_model_shape *model, int32_t heads, const token_inputs *token) {
    const int width = model->head_width * model->kv_heads;
    const int32_t table = cache(job, model), row = NODE("VIEW", (heads), "%d", width);
    NODE("SET_ROWS", (row, token->slot, table), "f16:%d,%d", width, model->context);
    return table;
}

static int32_t layer(tw_job *job, const tw_model_shape *model, const char *type, int32_t input,
                     const token_inputs *token) {
    const int query_width = model->heads * model->head_width, kv_width = model->kv_heads * model->head_width;
    int32_t normed = norm(job, input);
    const int32_t queries = turned(job, model, matmul(job, type, normed, query_width), token);
    const int32_t values = remember(job, model, matmul(job, type, normed, kv_width), token);
    const int32_t keys = remember(job, model, turned(job, model, matmul(job, type, normed, kv_width), token), token);
    const int32_t heads = attention(job, model, queries, (int32_t[]){keys, values}, token->mask);
    const int32_t joined = matmul(job, type, NODE("RESHAPE", (heads), "%d", query_width), model->width);
    const int32_t attended = NODE("ADD", (joined, input), "%d", model->width);

    normed = norm(job, attended);
    const int32_t gate = matmul(job, type, normed, model->feed_forward);
    const int32_t up = matmul(job, type, normed, model->feed_forward);
    const int32_t down = matmul(job, type, NODE("GLU.SWIGLU", (gate, up), "%d", model->feed_forward), model->width);
    return NODE("ADD", (down, attended), "%d", model->width);
}

tw_job tw_decode_job(const tw_model_shape *model, const char *type) {
    tw_job self = {.copies = 1}, *job = &self;
    const token_inputs token = {LEAF("i32:1"), LEAF("i64:1"), LEAF("f16:%d", model->context)};
    int32_t state = LEAF("%d", model->width);
    for (int i = 0; i < model->layers; i++) {
        state = layer(job, model, type, state, &token);
    }
    matmul(job, type, norm(job, state), model->vocabulary);
    return self;
}
