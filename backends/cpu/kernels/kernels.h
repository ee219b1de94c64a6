// The definition of each op. A task is a row of the result, unless the kernel has a tw_task_count of its own.
// core/rules has checked how the shapes fit together, and backends/coverage.c the types.
#pragma once

#include "backends/cpu/job.h"

// elementwise.c
tw_kernel tw_cpu_arithmetic, tw_cpu_add_id, tw_cpu_unary, tw_cpu_gated_unit, tw_cpu_diagonal_mask, tw_cpu_arange,
    tw_cpu_timestep_embedding;
float tw_cpu_softplus(float x);
float tw_cpu_apply(const tw_operand *node, float x); // for a gated unit, the function of its gate
float tw_cpu_gate(const tw_operand *unit, float gate, float value);

// reduction.c
tw_kernel tw_cpu_norm, tw_cpu_group_norm, tw_cpu_row_total, tw_cpu_cumulative_sum, tw_cpu_argmax, tw_cpu_rank;
tw_task_count tw_cpu_count_groups;
float tw_cpu_norm_scale(const tw_operand *node, double squares);

// movement.c
tw_kernel tw_cpu_copy, tw_cpu_repeat, tw_cpu_concat, tw_cpu_pad, tw_cpu_accumulate, tw_cpu_get_rows, tw_cpu_set_rows;
tw_task_count tw_cpu_count_one, tw_cpu_count_matrices;

// matrix.c
tw_kernel tw_cpu_matmul, tw_cpu_gated_matmul;
tw_task_count tw_cpu_count_tiles;

// attention.c
tw_kernel tw_cpu_soft_max, tw_cpu_flash_attention;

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

// rope.c
tw_kernel tw_cpu_rope, tw_cpu_rope_into_rows;
tw_task_count tw_cpu_count_row_classes;

// image.c
tw_kernel tw_cpu_im2col, tw_cpu_pool, tw_cpu_upscale;

// recurrent.c
tw_kernel tw_cpu_ssm_conv, tw_cpu_ssm_scan;
tw_task_count tw_cpu_count_heads;

// What all channels of a head share for one token.
typedef struct {
    int64_t depth;
    float length, shared_decay;
    bool shares_decay;
    tw_row decay, into, out_of;
} tw_scan_step;

// `advance` updates the state of one channel, and returns its output.
void tw_cpu_scan_head(tw_job *job, int64_t task, float (*advance)(float *state, const tw_scan_step *step, float input));

// delta_net.c
tw_kernel tw_cpu_delta_net;
tw_task_count tw_cpu_count_value_heads;

// One token's operands for one head.
typedef struct {
    int64_t size;
    tw_row query, key, value;
    tw_row gates;     // the logarithms of how much of the state is kept
    bool shares_gate; // There is one gate, and not one for each column of the state.
    float rate;
    float *output;
} tw_delta_step;

// `advance` updates the head's square state, and writes the token's output.
void tw_cpu_delta_head(tw_job *job, int64_t task, void (*advance)(float *state, const tw_delta_step *step));
