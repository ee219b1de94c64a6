// RWKV_WKV6, RWKV_WKV7 and GATED_LINEAR_ATTN. Each head of each sequence has a square state, which fades and takes in
// the outer product of each token's key and value. The result holds the outputs of all tokens, and then the states.
#include "backends/cpu/kernels/kernels.h"

static int slot_of_states(const tw_operand *node) {
    return node->op == TW_OP_RWKV_WKV7 ? 6 : node->op == TW_OP_RWKV_WKV6 ? 5 : 4;
}

int64_t tw_cpu_count_states(const tw_operand *node) {
    return node->src[0]->ne[1] * node->src[slot_of_states(node)]->ne[1];
}

void tw_cpu_linear_head(tw_job *job, int64_t task, void (*advance)(float *state, const tw_linear_step *step)) {
    const tw_operand *node = job->nodes[0], *states = node->src[slot_of_states(node)];
    const int64_t size = node->src[0]->ne[0], heads = node->src[0]->ne[1], all_tokens = node->src[0]->ne[2];
    const int64_t head = task % heads, tokens = all_tokens / states->ne[1], first = task / heads * tokens;
    float *outputs = (float *)node->data, *state = outputs + (all_tokens * heads + task * size) * size;
    memmove(state, (const float *)states->data + task * size * size, (size_t)(size * size) * sizeof *state);
    for (int64_t token = first; token < first + tokens; token++) {
        const int64_t start = (token * heads + head) * size;
        const float *given[6] = {0};
        for (int slot = 0; slot < slot_of_states(node); slot++) {
            const bool is_bonus = node->op == TW_OP_RWKV_WKV6 && slot == 3;
            given[slot] = (const float *)node->src[slot]->data + (is_bonus ? head * size : start);
        }
        tw_linear_step step = {.key = given[0], .value = given[1], .query = given[2], .scale = 1};
        if (node->op == TW_OP_RWKV_WKV7) {
            step = (tw_linear_step){.query = given[0], .kept = given[1], .key = given[2], .value = given[3]};
            step.recall = given[4];
            step.restore = given[5];
        } else if (node->op == TW_OP_RWKV_WKV6) {
            step.bonus = given[3];
            step.kept = given[4];
        } else {
            step.kept = given[3];
            step.scale = tw_float_param(node, 0);
        }
        step.size = size;
        step.output = outputs + start;
        advance(state, &step);
    }
}

static void advance_by_values(float *state, const tw_linear_step *step) {
    for (int64_t j = 0; j < step->size; j++, state += step->size) {
        const float recalled = tw_dot(state, step->recall, step->size);
        for (int64_t i = 0; i < step->size; i++) {
            state[i] = state[i] * step->kept[i] + step->value[j] * step->key[i] + recalled * step->restore[i];
        }
        step->output[j] = tw_dot(state, step->query, step->size);
    }
}

static void advance_by_keys(float *state, const tw_linear_step *step) {
    memset(step->output, 0, (size_t)step->size * sizeof(float));
    for (int64_t i = 0; i < step->size; i++, state += step->size) {
        for (int64_t j = 0; j < step->size; j++) {
            const float entering = step->key[i] * step->value[j], next = state[j] * step->kept[i] + entering;
            const float seen = step->bonus ? state[j] + entering * step->bonus[i] : next;
            step->output[j] += seen * step->query[i] * step->scale;
            state[j] = next;
        }
    }
}

void tw_cpu_linear_attention(tw_job *job, int64_t task) {
    tw_cpu_linear_head(job, task, job->nodes[0]->op == TW_OP_RWKV_WKV7 ? advance_by_values : advance_by_keys);
}
