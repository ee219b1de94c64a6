// GATED_DELTA_NET, the linear attention of hybrid models. Each head has a square state, which maps keys to values. For
// each token the state fades, is corrected toward giving that token's value for its key, and is then asked its query.
#include "backends/cpu/kernels/kernels.h"

enum {
    QUERIES,
    KEYS,
    VALUES,
    GATES,
    RATES,
    STATES,
};

int64_t tw_cpu_count_value_heads(const tw_operand *node) {
    return node->src[VALUES]->ne[1] * node->src[VALUES]->ne[3];
}

// Queries and keys may have fewer heads than the values, which then take them in turns, and fewer sequences.
static tw_row row_for(const tw_operand *node, int slot, tw_place at) {
    const tw_operand *source = node->src[slot];
    const int64_t sequence = at.i3 / (node->src[VALUES]->ne[3] / source->ne[3]);
    return tw_row_at(source, at.i1 % source->ne[1], at.i2, sequence);
}

void tw_cpu_next_delta_step(tw_delta_steps *steps) {
    const tw_operand *const *src = steps->node->src;
    steps->query.data += src[QUERIES]->nb[2];
    steps->key.data += src[KEYS]->nb[2];
    steps->value.data += src[VALUES]->nb[2];
    steps->gates.data += src[GATES]->nb[2];
    steps->rate.data += src[RATES]->nb[2];
    steps->output += steps->size * src[VALUES]->ne[1];
    steps->count--;
}

// A task is one head of one sequence. The result holds all outputs, and then the snapshots of the states, in the order
// that core/ops.def gives. The oldest snapshot is made from the first tokens, and each other from one token more.
void tw_cpu_delta_head(tw_job *job, int64_t task,
                       void (*advance)(const float *before, float *after, tw_delta_steps steps)) {
    const tw_operand *node = job->nodes[0], *values = node->src[VALUES], *states = node->src[STATES];
    const int64_t size = values->ne[0], heads = values->ne[1], tokens = values->ne[2];
    const int64_t head = task % heads, sequence = task / heads, area = size * size;
    const bool is_oldest_first = node->params[0] == 0;
    const int64_t snapshots = is_oldest_first ? states->ne[1] : node->params[0];
    float *outputs = (float *)node->data;
    const float *before =
        (const float *)states->data + ((is_oldest_first ? snapshots : 1) * sequence * heads + head) * area;
    for (int64_t age = TW_MIN(snapshots, tokens) - 1, first = 0; age >= 0; first = tokens - age--) {
        const int64_t slot = is_oldest_first ? snapshots - 1 - age : age;
        float *after = outputs + size * tw_row_count(values) + (slot * tw_cpu_count_value_heads(node) + task) * area;
        const tw_place at = {head, first, sequence};
        advance(before, after,
                (tw_delta_steps){
                    .node = node,
                    .size = size,
                    .count = tokens - age - first,
                    .query = row_for(node, QUERIES, at),
                    .key = row_for(node, KEYS, at),
                    .value = row_for(node, VALUES, at),
                    .rate = row_for(node, RATES, at),
                    .gates = row_for(node, GATES, at),
                    .shares_gate = node->src[GATES]->ne[0] == 1,
                    .output = outputs + ((sequence * tokens + first) * heads + head) * size,
                });
        before = after;
    }
}

static void advance_state(const float *before, float *after, tw_delta_steps step) {
    memmove(after, before, (size_t)(step.size * step.size) * sizeof *after);
    for (; step.count; tw_cpu_next_delta_step(&step)) {
        for (int64_t j = 0; j < step.size; j++) {
            float *row = after + j * step.size, recalled = 0, output = 0;
            for (int64_t i = 0; i < step.size; i++) {
                row[i] *= expf(tw_get(step.gates, step.shares_gate ? 0 : i));
                recalled += row[i] * tw_get(step.key, i);
            }
            const float correction = (tw_get(step.value, j) - recalled) * tw_get(step.rate, 0);
            for (int64_t i = 0; i < step.size; i++) {
                row[i] += correction * tw_get(step.key, i);
                output += row[i] * tw_get(step.query, i);
            }
            step.output[j] = output / sqrtf((float)step.size);
        }
    }
}

void tw_cpu_delta_net(tw_job *job, int64_t task) {
    tw_cpu_delta_head(job, task, advance_state);
}
