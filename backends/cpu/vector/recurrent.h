// The ops that carry a state from token to token. Their plain kernels find the operands, and these take the steps.
#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/vector/floats.h"

#define WIDEST_STATE 512
#define CHAINS 4 // of additions that need not wait for each other

// F32 rows that are packed. A task is LANES channels of one sequence.
static void ssm_conv(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *inputs = node->src[0], *kernels = node->src[1];
    const int64_t groups = divide_up(node->ne[0], LANES), first = task % groups * LANES, sequence = task / groups;
    const int64_t count = TW_MIN(LANES, node->ne[0] - first);
    for (int64_t token = 0, taken; token < node->ne[1]; token += taken) {
        taken = token + LANES <= node->ne[1] ? LANES : 1;
        floats square[LANES];
        for (int64_t lane = 0; lane < (taken == 1 ? count : LANES); lane++) {
            const int64_t channel = first + TW_MIN(lane, count - 1);
            const float *values = (const float *)tw_row_at(inputs, channel, sequence, 0).data + token;
            const float *kernel = (const float *)tw_row_at(kernels, channel, 0, 0).data;
            floats sums = {0};
            for (int64_t i = 0; i < kernels->ne[0]; i++) {
                sums = fused(taken == 1 ? splat(values[i]) : load(values + i), splat(kernel[i]), sums);
            }
            square[lane] = sums;
            if (taken == 1) {
                ((float *)tw_row_at(node, token, sequence, 0).data)[channel] = sums[0];
            }
        }
        if (taken == LANES) {
            transpose(square);
            for (int lane = 0; lane < LANES; lane++) {
                put(tw_row_at(node, token + lane, sequence, 0), first, node->ne[0], square[lane]);
            }
        }
    }
}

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

// One token of GATED_DELTA_NET. The rows of a state are independent, and `strip` has those from `first` on, transposed.
INLINE void advance_delta_strip(column *strip, int64_t first, const tw_delta_steps *step) {
    const int64_t size = step->size;
    float key[WIDEST_STATE], query[WIDEST_STATE], kept[WIDEST_STATE], faded_key[WIDEST_STATE];
    const floats shared = exponential(splat(tw_get(step->gates, 0)));
    for (int64_t i = 0; i < size; i += LANES) {
        store(key + i, get(step->key, i, size));
        store(query + i, get(step->query, i, size));
        store(kept + i, step->shares_gate ? shared : exponential(get(step->gates, i, size)));
        store(faded_key + i, load(key + i) * load(kept + i));
    }
    floats recalled[CHAINS * PANELS] = {0}, outputs[CHAINS * PANELS] = {0};
    for (int64_t i = 0; i < size; i += CHAINS) {
        UNROLLED for (int n = 0; n < CHAINS * PANELS; n++) {
            recalled[n] =
                fused(strip[i + n / PANELS].panels[n % PANELS], splat(faded_key[i + n / PANELS]), recalled[n]);
        }
    }
    column corrections = get_column(step->value, first, size), answers = {0};
    UNROLLED for (int n = 0; n < CHAINS * PANELS; n++) {
        corrections.panels[n % PANELS] -= recalled[n];
    }
    UNROLLED for (int panel = 0; panel < PANELS; panel++) {
        corrections.panels[panel] *= tw_get(step->rate, 0);
    }
    for (int64_t i = 0; i < size; i += CHAINS) {
        UNROLLED for (int n = 0; n < CHAINS * PANELS; n++) {
            const int64_t at = i + n / PANELS;
            floats *state = &strip[at].panels[n % PANELS];
            *state = fused(corrections.panels[n % PANELS], splat(key[at]), *state * kept[at]);
            outputs[n] = fused(*state, splat(query[at]), outputs[n]);
        }
    }
    UNROLLED for (int n = 0; n < CHAINS * PANELS; n++) {
        answers.panels[n % PANELS] = fused(outputs[n], splat(1 / sqrtf((float)size)), answers.panels[n % PANELS]);
    }
    put_column(tw_packed_row(step->output), first, size, answers);
}

// A strip of the state stays in the first-level cache through all the tokens.
static void advance_delta_state(const float *before, float *after, tw_delta_steps steps) {
    for (int64_t first = 0, size = steps.size; first < size; first += STRIP) {
        const int64_t count = TW_MIN(STRIP, size - first);
        tw_row rows[STRIP];
        column strip[WIDEST_STATE];
        for (int64_t i = 0; i < count; i++) {
            rows[i] = tw_packed_row(before + (first + i) * size);
        }
        transpose_strip(rows, count, 0, size, strip);
        for (tw_delta_steps step = steps; step.count; tw_cpu_next_delta_step(&step)) {
            advance_delta_strip(strip, first, &step);
        }
        untranspose_strip(strip, count, size, after + first * size);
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
