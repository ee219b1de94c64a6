// What a kernel works on. A job is cut into tasks that write separate bytes, so that any number of threads, taking them
// in any order, give the same result.
#pragma once

#include <stdatomic.h>

#include "backends/cpu/row.h"
#include "core/parameters.h"
#include "core/passes/plan.h"

// A tensor of the graph, with addresses in place of handles and indices.
typedef struct tw_operand {
    uint8_t *data;
    tw_op op;
    tw_type type;
    int64_t ne[TW_MAX_DIMS];
    uint64_t nb[TW_MAX_DIMS];
    const struct tw_operand *src[TW_MAX_SOURCES];
    int32_t params[TW_MAX_PARAMS];
    char name[TW_MAX_NAME];

    struct tw_buffer *buffer; // NULL if it has no elements
    uint64_t span;
    bool is_weights;
    bool is_in_panels; // see weights.h
} tw_operand;

typedef struct tw_job tw_job;
typedef void tw_kernel(tw_job *job, int64_t task);
typedef int64_t tw_task_count(const tw_operand *node);

struct tw_job {
    tw_kernel *kernel;
    int64_t tasks;
    const tw_operand *nodes[TW_MAX_FUSED]; // the first one, then those that are fused with it
    size_t node_count;

    // For vector kernels only. The tasks of `prepare` fill the scratch before any of `kernel` starts.
    tw_kernel *prepare;
    int64_t preparations;
    uint64_t scratch_size;
    uint8_t *scratch;
    int64_t band;      // rows of weights in a task
    bool takes_panels; // as the first source of its matmuls

    atomic_bool failed; // whoever sets it fills in the two below
    int64_t bad_index;
    int64_t index_limit;
};

// Which row of a tensor.
typedef struct {
    int64_t i1, i2, i3;
} tw_place;

static inline int64_t tw_row_count(const tw_operand *tensor) {
    return tensor->ne[1] * tensor->ne[2] * tensor->ne[3];
}

static inline bool tw_is_quantized(const tw_operand *tensor) {
    return tw_codecs[tensor->type].decode != NULL;
}

static inline tw_place tw_place_of(const tw_operand *tensor, int64_t row) {
    return (tw_place){row % tensor->ne[1], row / tensor->ne[1] % tensor->ne[2], row / tensor->ne[1] / tensor->ne[2]};
}

static inline tw_row tw_row_at(const tw_operand *tensor, int64_t i1, int64_t i2, int64_t i3) {
    const uint64_t offset = (uint64_t)i1 * tensor->nb[1] + (uint64_t)i2 * tensor->nb[2] + (uint64_t)i3 * tensor->nb[3];
    return (tw_row){tensor->data + offset, tensor->nb[0], tensor->type};
}

static inline tw_row tw_row_of(const tw_operand *tensor, tw_place at) {
    return tw_row_at(tensor, at.i1, at.i2, at.i3);
}

// The row at that place if copies of the tensor lay side by side without end.
static inline tw_row tw_tiled_row(const tw_operand *tensor, tw_place at) {
    return tw_row_at(tensor, at.i1 % tensor->ne[1], at.i2 % tensor->ne[2], at.i3 % tensor->ne[3]);
}

// A row of a tensor whose every matrix serves a span of neighbouring matrices of `users`.
static inline tw_row tw_shared_row(const tw_operand *tensor, int64_t i1, const tw_operand *users, tw_place at) {
    return tw_row_at(tensor, i1, at.i2 / (users->ne[2] / tensor->ne[2]), at.i3 / (users->ne[3] / tensor->ne[3]));
}

static inline float tw_float_param(const tw_operand *node, int index) {
    float value;
    memcpy(&value, &node->params[index], sizeof value);
    return value;
}

// The only way in which a kernel reads an index. One outside [0, limit) fails the job.
TW_MUST_CHECK static inline bool tw_get_index(tw_job *job, tw_row row, int64_t i, int64_t limit, int64_t *index) {
    *index = tw_get_integer(row, i);
    const bool within = *index >= 0 && *index < limit;
    if (!within && !atomic_exchange(&job->failed, true)) {
        job->bad_index = *index;
        job->index_limit = limit;
    }
    return within;
}

// Likewise for the id of an expert, which may also be TW_SKIPPED_ID.
TW_MUST_CHECK static inline bool tw_get_expert(tw_job *job, tw_row row, int64_t i, int64_t limit, int64_t *expert) {
    *expert = tw_get_integer(row, i);
    return *expert == TW_SKIPPED_ID || tw_get_index(job, row, i, limit, expert);
}

// Where a row of the first node's result goes: through any MUL and ADD that are fused with it, then to memory.
typedef struct {
    struct {
        tw_row row;
        int64_t width;
        bool multiplies;
    } terms[TW_MAX_FUSED - 1];
    size_t term_count;
    tw_row result;
} tw_epilogue;

static inline tw_epilogue tw_epilogue_at(const tw_job *job, tw_place at) {
    tw_epilogue epilogue = {.term_count = job->node_count - 1,
                            .result = tw_row_of(job->nodes[job->node_count - 1], at)};
    for (size_t i = 0; i < epilogue.term_count; i++) {
        const tw_operand *node = job->nodes[i + 1], *term = node->src[node->src[0] == job->nodes[i]];
        epilogue.terms[i].row = tw_tiled_row(term, at);
        epilogue.terms[i].width = term->ne[0];
        epilogue.terms[i].multiplies = node->op == TW_OP_MUL;
    }
    return epilogue;
}

static inline void tw_emit(const tw_epilogue *epilogue, int64_t i0, float value) {
    for (size_t i = 0; i < epilogue->term_count; i++) {
        const float term = tw_get(epilogue->terms[i].row, i0 % epilogue->terms[i].width);
        value = epilogue->terms[i].multiplies ? value * term : value + term;
    }
    tw_set(epilogue->result, i0, value);
}
