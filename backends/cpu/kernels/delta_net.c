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

// A task is one head of one sequence. The result holds all outputs, and then the snapshots of the states, in the order
// that core/ops.def gives. The state is worked on in the place of its newest snapshot.
void tw_cpu_delta_head(tw_job *job, int64_t task, void (*advance)(float *state, const tw_delta_step *step)) {
    const tw_operand *node = job->nodes[0], *values = node->src[VALUES], *states = node->src[STATES];
    const int64_t size = values->ne[0], heads = values->ne[1], tokens = values->ne[2];
    const int64_t head = task % heads, sequence = task / heads, area = size * size;
    const bool is_oldest_first = node->params[0] == 0;
    const int64_t snapshots = is_oldest_first ? states->ne[1] : node->params[0];
    const int64_t snapshot_size = area * tw_cpu_count_value_heads(node);
    float *outputs = (float *)node->data;
    float *state =
        outputs + size * tw_row_count(values) + (is_oldest_first ? snapshots - 1 : 0) * snapshot_size + task * area;
    const int64_t first = ((is_oldest_first ? snapshots : 1) * sequence * heads + head) * area;
    memmove(state, (const float *)states->data + first, (size_t)area * sizeof *state);
    for (int64_t token = 0; token < tokens; token++) {
        const tw_place at = {head, token, sequence};
        advance(state, &(tw_delta_step){
                           .size = size,
                           .query = row_for(node, QUERIES, at),
                           .key = row_for(node, KEYS, at),
                           .value = row_for(node, VALUES, at),
                           .gates = row_for(node, GATES, at),
                           .shares_gate = node->src[GATES]->ne[0] == 1,
                           .rate = tw_get(row_for(node, RATES, at), 0),
                           .output = outputs + ((sequence * tokens + token) * heads + head) * size,
                       });
        const int64_t age = tokens - 1 - token;
        if (age > 0 && age < snapshots) {
            memcpy(state + (is_oldest_first ? -age : age) * snapshot_size, state, (size_t)area * sizeof *state);
        }
    }
}

static void advance_state(float *state, const tw_delta_step *step) {
    for (int64_t j = 0; j < step->size; j++) {
        float *row = state + j * step->size, recalled = 0, output = 0;
        for (int64_t i = 0; i < step->size; i++) {
            row[i] *= expf(tw_get(step->gates, step->shares_gate ? 0 : i));
            recalled += row[i] * tw_get(step->key, i);
        }
        const float correction = (tw_get(step->value, j) - recalled) * step->rate;
        for (int64_t i = 0; i < step->size; i++) {
            row[i] += correction * tw_get(step->key, i);
            output += row[i] * tw_get(step->query, i);
        }
        step->output[j] = output / sqrtf((float)step->size);
    }
}

void tw_cpu_delta_net(tw_job *job, int64_t task) {
    tw_cpu_delta_head(job, task, advance_state);
}
