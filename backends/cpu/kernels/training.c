// The loss, the backward ops of whole rows, and the optimizers. A backward op's first source is the gradient.
#include "backends/cpu/kernels/kernels.h"

static double dot_of(tw_row a, tw_row b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += tw_get(a, i) * tw_get(b, i);
    }
    return sum;
}

static float activation_back(const tw_operand *node, tw_place at, int64_t i) {
    const float x = tw_get(tw_row_of(node->src[1], at), i), sigmoid = tw_cpu_sigmoid(x);
    const float rest = node->op == TW_OP_SILU_BACK ? 1 + x * (1 - sigmoid) : tw_cpu_sigmoid(-x);
    return tw_get(tw_row_of(node->src[0], at), i) * sigmoid * rest;
}
TW_KERNEL_BY_ELEMENT(activation_back)

void tw_cpu_rms_norm_back(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const tw_row gradient = tw_row_of(node->src[0], at), input = tw_row_of(node->src[1], at);
    const int64_t width = node->ne[0];
    const float scale = tw_cpu_norm_scale(node, dot_of(input, input, width));
    const float along = (float)(dot_of(input, gradient, width) / (double)width) * scale * scale;
    for (int64_t i = 0; i < width; i++) {
        tw_set(tw_row_of(node, at), i, (tw_get(gradient, i) - tw_get(input, i) * along) * scale);
    }
}

// The second source is the softmax's result.
void tw_cpu_soft_max_back(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const tw_row gradient = tw_row_of(node->src[0], at), shares = tw_row_of(node->src[1], at);
    const float mean = (float)dot_of(gradient, shares, node->ne[0]);
    for (int64_t i = 0; i < node->ne[0]; i++) {
        tw_set(tw_row_of(node, at), i, (tw_get(gradient, i) - mean) * tw_get(shares, i) * tw_float_param(node, 0));
    }
}

// The mean over all rows of the cross entropy between the softmax of the logits and the labels.
void tw_cpu_loss(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *all = node->src[0];
    double sum = 0;
    for (int64_t row = 0; row < tw_row_count(all); row++) {
        const tw_row logits = tw_row_of(all, tw_place_of(all, row));
        const tw_row labels = tw_row_of(node->src[1], tw_place_of(all, row));
        const float log_total = tw_cpu_log_sum_exp(logits, all->ne[0]);
        for (int64_t i = 0; i < all->ne[0]; i++) {
            sum += (log_total - tw_get(logits, i)) * tw_get(labels, i);
        }
    }
    tw_set(tw_row_at(node, task, 0, 0), 0, (float)(sum / (double)tw_row_count(all)));
}

void tw_cpu_loss_back(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const tw_row logits = tw_row_of(node->src[1], at), labels = tw_row_of(node->src[2], at);
    const float scale = tw_get(tw_row_at(node->src[0], 0, 0, 0), 0) / (float)tw_row_count(node);
    const float log_total = tw_cpu_log_sum_exp(logits, node->ne[0]);
    for (int64_t i = 0; i < node->ne[0]; i++) {
        tw_set(tw_row_of(node, at), i, (expf(tw_get(logits, i) - log_total) - tw_get(labels, i)) * scale);
    }
}

// ---- Optimizers change the weights in their first source, of which the result is usually a view.

static float descend(const tw_operand *node, tw_place at, int64_t i, float rate, float decay, float step) {
    const tw_row weights = tw_row_of(node->src[0], at);
    const float weight = tw_get(weights, i) * (1 - rate * decay) - rate * step;
    tw_set(weights, i, weight);
    return weight;
}

static float blend_into(tw_row average, int64_t i, float kept, float value) {
    const float blended = tw_get(average, i) * kept + value * (1 - kept);
    tw_set(average, i, blended);
    return blended;
}

static float adamw(const tw_operand *node, tw_place at, int64_t i) {
    struct {
        float rate, beta1, beta2, epsilon, decay, correction1, correction2;
    } given;
    memcpy(&given, node->src[4]->data, sizeof given);
    const float gradient = tw_get(tw_row_of(node->src[1], at), i);
    const float mean = blend_into(tw_row_of(node->src[2], at), i, given.beta1, gradient);
    const float square = blend_into(tw_row_of(node->src[3], at), i, given.beta2, gradient * gradient);
    return descend(node, at, i, given.rate, given.decay,
                   mean * given.correction1 / (sqrtf(square * given.correction2) + given.epsilon));
}
TW_KERNEL_BY_ELEMENT(adamw)

static float sgd(const tw_operand *node, tw_place at, int64_t i) {
    const float *rate_and_decay = (const float *)node->src[2]->data;
    return descend(node, at, i, rate_and_decay[0], rate_and_decay[1], tw_get(tw_row_of(node->src[1], at), i));
}
TW_KERNEL_BY_ELEMENT(sgd)
