// The definition of each op. backends/native_ops.def names its kernel, and says what a task is. core/rules has checked
// how the shapes fit together, and backends/coverage.c the types.
#pragma once

#include "backends/cpu/job.h"

#define TW_NATIVE_OP(op, kernel, tasks, ...)                                                                           \
    tw_kernel tw_cpu_##kernel;                                                                                         \
    tw_task_count tw_cpu_count_##tasks;
#include "backends/native_ops.def"
#undef TW_NATIVE_OP

// Makes the kernel tw_cpu_NAME, whose tasks are rows, from float NAME(const tw_operand *node, tw_place at, int64_t i).
#define TW_KERNEL_BY_ELEMENT(name)                                                                                     \
    void tw_cpu_##name(tw_job *job, int64_t task) {                                                                    \
        const tw_operand *node = job->nodes[0];                                                                        \
        const tw_place at = tw_place_of(node, task);                                                                   \
        const tw_row result = tw_row_of(node, at);                                                                     \
        for (int64_t i = 0; i < node->ne[0]; i++) {                                                                    \
            tw_set(result, i, name(node, at, i));                                                                      \
        }                                                                                                              \
    }

// For two of the fusions.
tw_kernel tw_cpu_gated_matmul;
tw_task_count tw_cpu_count_row_classes;

// ---- What kernels share with each other, and with their vector versions

// elementwise.c
float tw_cpu_sigmoid(float x);
float tw_cpu_softplus(float x);
float tw_cpu_apply(const tw_operand *node, float x); // for a gated unit, the function of its gate
float tw_cpu_gate(const tw_operand *unit, float gate, float value);

// movement.c. A piece is a row, or a part of a long one, such as a recurrent state that threads should copy together.
typedef struct {
    int64_t row, first, end;
} tw_piece;

tw_piece tw_cpu_piece_of(const tw_operand *node, int64_t task);

// reduction.c
float tw_cpu_norm_scale(const tw_operand *node, double squares);
float tw_cpu_log_sum_exp(tw_row row, int64_t count);

// attention.c
typedef struct {
    tw_row mask; // without data if there is none
    float slope;
    float sink;
} tw_bias;

// `at` is a token, a head and a sequence of source 0. The sinks are the source after the mask.
tw_bias tw_cpu_bias(const tw_operand *node, int mask_slot, tw_place at);

// How many keys each query of FLASH_ATTN_EXT meets, which are the columns of its mask.
static inline int64_t tw_cpu_count_keys(const tw_operand *node) {
    const tw_operand *kv_rows = node->src[TW_ATTENTION_KV_ROWS];
    return kv_rows ? kv_rows->ne[0] : node->src[1]->ne[1];
}

// The row of K and V that holds one of those keys. It is negative for padding, and for a bad row, which fails the job.
static inline int64_t tw_cpu_cache_row(tw_job *job, int64_t sequence, int64_t key) {
    const tw_operand *node = job->nodes[0], *kv_rows = node->src[TW_ATTENTION_KV_ROWS];
    if (!kv_rows) {
        return key;
    }
    const tw_row list = tw_row_at(kv_rows, sequence, 0, 0);
    int64_t row;
    return tw_get_integer(list, key) >= 0 && tw_get_index(job, list, key, node->src[1]->ne[1], &row) ? row : -1;
}

// convolution.c. Each output channel has that many rows of weights.
int64_t tw_cpu_count_kernel_rows(const tw_operand *node);
tw_row tw_cpu_kernel_row(const tw_operand *node, int64_t output, int64_t index);

// The row of the image that such a row of weights meets for the result's row `at`. It has no data in the padding.
tw_row tw_cpu_row_under_kernel(const tw_operand *node, tw_place at, int64_t index);

// The pixels of that row which one weight meets for `count` elements of the result, from element `first` on.
void tw_cpu_load_under_tap(const tw_operand *node, tw_row row, int64_t tap, int64_t first, int64_t count,
                           float *pixels);

// linear_attention.c. One token's operands for one head.
typedef struct {
    int64_t size;
    const float *query, *key, *value;
    const float *kept;             // how much of the state is, for each element of the key
    const float *bonus;            // RWKV 6 sees the old state, and this much of what enters it.
    const float *recall, *restore; // RWKV 7, whose state has a row for each value, adds (state . recall) * restore.
    float scale;
    float *output;
} tw_linear_step;

// `advance` updates the head's square state, and writes the token's output.
void tw_cpu_linear_head(tw_job *job, int64_t task, void (*advance)(float *state, const tw_linear_step *step));

// recurrent.c. What all channels of a head share for one token.
typedef struct {
    int64_t depth;
    float length, shared_decay;
    bool shares_decay;
    tw_row decay, into, out_of;
} tw_scan_step;

// `advance` updates the state of one channel, and returns its output.
void tw_cpu_scan_head(tw_job *job, int64_t task, float (*advance)(float *state, const tw_scan_step *step, float input));

// delta_net.c. Consecutive tokens of one head. The rows are those of the first.
typedef struct {
    const tw_operand *node;
    int64_t size, count;
    tw_row query, key, value, rate;
    tw_row gates;     // the logarithms of how much of the state is kept
    bool shares_gate; // There is one gate, and not one for each column of the state.
    float *output;
} tw_delta_steps;

// Drops the first token.
void tw_cpu_next_delta_step(tw_delta_steps *steps);

// `advance` takes a square state through the tokens, from `before` into `after`, and writes their outputs.
void tw_cpu_delta_head(tw_job *job, int64_t task,
                       void (*advance)(const float *before, float *after, tw_delta_steps steps));

// rope.c. Pair `i` of a head is the elements `first + i * step`, and `apart` further on. An element becomes itself
// times a cosine, plus its partner times a sine. Both are at `i * step` for the first of a pair, and if the pairs are
// adjacent, the second has its own after them.
typedef struct {
    int64_t first, count, step, apart;
    float cosines[TW_SPAN_LENGTH], sines[TW_SPAN_LENGTH];
} tw_turns;

typedef void tw_turner(tw_row from, tw_row to, const tw_turns *turns);

// With a fused SET_ROWS too.
void tw_cpu_rope_with(tw_job *job, int64_t task, tw_turner *turn);
