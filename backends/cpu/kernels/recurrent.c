// The two ops of Mamba's state-space layers.
#include "backends/cpu/kernels/kernels.h"

// Each channel's kernel slides along its inputs. A row of the result is one token.
void tw_cpu_ssm_conv(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *kernels = node->src[1];
    const tw_place at = tw_place_of(node, task);
    for (int64_t channel = 0; channel < node->ne[0]; channel++) {
        const tw_row inputs = tw_row_at(node->src[0], channel, at.i2, 0), kernel = tw_row_at(kernels, channel, 0, 0);
        float sum = 0;
        for (int64_t i = 0; i < kernels->ne[0]; i++) {
            sum += tw_get(inputs, at.i1 + i) * tw_get(kernel, i);
        }
        tw_set(tw_row_of(node, at), channel, sum);
    }
}

int64_t tw_cpu_count_heads(const tw_operand *node) {
    return node->src[1]->ne[1] * node->src[1]->ne[3];
}

// A task is one head of one sequence. For each token, state = state * exp(step * decay) + step * input * B, and the
// output is state . C. The result holds all outputs, then the last states, then snapshots of those before them.
void tw_cpu_scan_head(tw_job *job, int64_t task,
                      float (*advance)(float *state, const tw_scan_step *step, float input)) {
    const tw_operand *node = job->nodes[0], *states = node->src[0], *inputs = node->src[1], *decays = node->src[3];
    const int64_t depth = states->ne[0], width = inputs->ne[0], heads = inputs->ne[1], tokens = inputs->ne[2];
    const int64_t sequences = inputs->ne[3], head = task % heads, sequence = task / heads, size = depth * width;
    const int64_t group = head / (heads / node->src[4]->ne[1]);
    int64_t id;
    if (!tw_get_index(job, tw_row_at(node->src[6], 0, 0, 0), sequence, states->ne[3], &id)) {
        return;
    }
    float *outputs = (float *)node->data, *state = outputs + width * tw_row_count(inputs) + task * size;
    memmove(state, tw_row_at(states, 0, head, id).data, (size_t)size * sizeof *state);
    const tw_row decay = tw_row_at(decays, head, 0, 0);
    for (int64_t token = 0; token < tokens; token++) {
        const float length = tw_cpu_softplus(tw_get(tw_row_at(node->src[2], token, sequence, 0), head));
        const tw_scan_step step = {
            .depth = depth,
            .length = length,
            .shared_decay = expf(length * tw_get(decay, 0)),
            .shares_decay = decays->ne[0] == 1,
            .decay = decay,
            .into = tw_row_at(node->src[4], group, token, sequence),
            .out_of = tw_row_at(node->src[5], group, token, sequence),
        };
        for (int64_t channel = 0; channel < width; channel++) {
            const float input = length * tw_get(tw_row_at(inputs, head, token, sequence), channel);
            outputs[((sequence * tokens + token) * heads + head) * width + channel] =
                advance(state + channel * depth, &step, input);
        }
        const int64_t age = tokens - 1 - token;
        if (age > 0 && age < node->params[0]) {
            memcpy(state + age * sequences * heads * size, state, (size_t)size * sizeof *state);
        }
    }
}

static float advance_state(float *state, const tw_scan_step *step, float input) {
    float output = 0;
    for (int64_t i = 0; i < step->depth; i++) {
        const float kept = step->shares_decay ? step->shared_decay : expf(step->length * tw_get(step->decay, i));
        state[i] = state[i] * kept + input * tw_get(step->into, i);
        output += state[i] * tw_get(step->out_of, i);
    }
    return output;
}

void tw_cpu_ssm_scan(tw_job *job, int64_t task) {
    tw_cpu_scan_head(job, task, advance_state);
}
