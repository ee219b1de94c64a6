// The ops that carry a state from token to token. Their plain kernels find the operands, and these take the steps.
#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/vector/lanes.h"

// One channel of SSM_SCAN for one token.
static float advance_state(float *state, const tw_scan_step *step, float input) {
    const tw_row row = tw_packed_row(state);
    floats outputs = {0};
    for (int64_t i = 0, depth = step->depth; i < depth; i += LANES) {
        const floats kept =
            step->shares_decay ? splat(step->shared_decay) : exponential(get(step->decay, i, depth) * step->length);
        const floats next = fused(get(row, i, depth), kept, get(step->into, i, depth) * input);
        outputs = fused(next, get(step->out_of, i, depth), outputs);
        put(row, i, depth, next);
    }
    return sum_of(outputs);
}

static void ssm_scan(tw_job *job, int64_t task) {
    tw_cpu_scan_head(job, task, advance_state);
}

// One head of GATED_DELTA_NET for one token.
static void advance_delta_state(float *state, const tw_delta_step *step) {
    const int64_t size = step->size;
    const tw_row key = step->key, query = step->query;
    const float kept = step->shares_gate ? expf(tw_get(step->gates, 0)) : 1, scale = 1 / sqrtf((float)size);
    for (int64_t i = 0; !step->shares_gate && i < size; i += LANES) {
        const floats column_kept = exponential(get(step->gates, i, size));
        for (const float *row = state; row < state + size * size; row += size) {
            put(tw_packed_row(row), i, size, get(tw_packed_row(row), i, size) * column_kept);
        }
    }
    for (int64_t j = 0; j < size; j++) {
        const tw_row row = tw_packed_row(state + j * size);
        floats recalled = {0}, outputs = {0};
        for (int64_t i = 0; i < size; i += LANES) {
            recalled = fused(get(row, i, size), get(key, i, size), recalled);
        }
        const float correction = (tw_get(step->value, j) - kept * sum_of(recalled)) * step->rate;
        for (int64_t i = 0; i < size; i += LANES) {
            const floats next = fused(get(row, i, size), splat(kept), get(key, i, size) * correction);
            outputs = fused(next, get(query, i, size), outputs);
            put(row, i, size, next);
        }
        step->output[j] = sum_of(outputs) * scale;
    }
}

static void delta_net(tw_job *job, int64_t task) {
    tw_cpu_delta_head(job, task, advance_delta_state);
}

INLINE floats part_of(const float *values, int64_t i, int64_t size) {
    return get(tw_packed_row(values), i, size);
}

// One head of RWKV_WKV7 for one token.
static void advance_by_values(float *state, const tw_linear_step *step) {
    for (int64_t j = 0, size = step->size; j < size; j++, state += size) {
        floats recalls = {0}, outputs = {0};
        for (int64_t i = 0; i < size; i += LANES) {
            recalls = fused(part_of(state, i, size), part_of(step->recall, i, size), recalls);
        }
        const floats recalled = splat(sum_of(recalls));
        for (int64_t i = 0; i < size; i += LANES) {
            const floats entering =
                fused(part_of(step->restore, i, size), recalled, part_of(step->key, i, size) * step->value[j]);
            const floats next = fused(part_of(state, i, size), part_of(step->kept, i, size), entering);
            outputs = fused(next, part_of(step->query, i, size), outputs);
            put(tw_packed_row(state), i, size, next);
        }
        step->output[j] = sum_of(outputs);
    }
}

// Likewise of RWKV_WKV6 and GATED_LINEAR_ATTN.
static void advance_by_keys(float *state, const tw_linear_step *step) {
    for (int64_t j = 0, size = step->size; j < size; j += LANES) {
        const floats values = part_of(step->value, j, size);
        floats outputs = {0};
        for (int64_t i = 0; i < size; i++) {
            const floats old = part_of(state + i * size, j, size), entering = values * step->key[i];
            const floats next = fused(old, splat(step->kept[i]), entering);
            outputs =
                fused(step->bonus ? fused(entering, splat(step->bonus[i]), old) : next, splat(step->query[i]), outputs);
            put(tw_packed_row(state + i * size), j, size, next);
        }
        put(tw_packed_row(step->output), j, size, outputs * step->scale);
    }
}

static void linear_attention(tw_job *job, int64_t task) {
    tw_cpu_linear_head(job, task, job->nodes[0]->op == TW_OP_RWKV_WKV7 ? advance_by_values : advance_by_keys);
}
