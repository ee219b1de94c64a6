// Hyper-connections, which replace a layer's one residual with several streams.
#include "backends/cpu/kernels/kernels.h"

// Divides each line of a square by its total. The lines start `apart` elements apart.
static void balance(float *square, int64_t side, int64_t apart, float epsilon) {
    const int64_t along = apart == 1 ? side : 1;
    for (float *line = square; line < square + side * apart; line += apart) {
        float total = epsilon;
        for (int64_t i = 0; i < side; i++) {
            total += line[i * along];
        }
        for (int64_t i = 0; i < side; i++) {
            line[i * along] /= total;
        }
    }
}

// The matrix between the streams, for one token: a softmax of each row, then Sinkhorn's iterations.
void tw_cpu_hyper_mix(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_row mixes = tw_row_at(node->src[0], task, 0, 0), bases = tw_row_at(node->src[2], 0, 0, 0);
    const float scale = tw_get(tw_row_at(node->src[1], 0, 0, 0), 2), epsilon = tw_float_param(node, 0);
    const int64_t streams = node->ne[0];
    float *square = (float *)tw_row_at(node, 0, task, 0).data;
    for (int64_t from = 0; from < streams; from++) {
        float *row = square + from * streams;
        for (int64_t to = 0, at = (2 + from) * streams; to < streams; to++, at++) {
            row[to] = tw_get(mixes, at) * scale + tw_get(bases, at);
        }
        const float log_total = tw_cpu_log_sum_exp(tw_packed_row(row), streams);
        for (int64_t to = 0; to < streams; to++) {
            row[to] = expf(row[to] - log_total) + epsilon;
        }
    }
    for (int32_t iteration = 0; iteration < node->params[1]; iteration++) {
        if (iteration > 0) {
            balance(square, streams, streams, epsilon);
        }
        balance(square, streams, 1, epsilon);
    }
}

// Parameter 0 holds the bits in which the scale differs from 1.
static float hyper_pre(const tw_operand *node, tw_place at, int64_t i) {
    const tw_operand *inputs = node->src[0], *weights = node->src[1];
    float sum = 0, scale;
    memcpy(&scale, &(int32_t){node->params[0] ^ TW_BITS_OF_ONE}, sizeof scale);
    for (int64_t stream = 0; stream < inputs->ne[1]; stream++) {
        const float weight = node->params[1] ? tw_cpu_sigmoid(tw_get(tw_row_at(weights, stream, at.i1, 0), i))
                                             : tw_get(tw_row_at(weights, at.i1, 0, 0), stream);
        sum += tw_get(tw_row_at(inputs, stream, at.i1, 0), i) * weight;
    }
    return sum * scale;
}
TW_KERNEL_BY_ELEMENT(hyper_pre)

// Without a matrix, each stream keeps its own residual.
void tw_cpu_hyper_post(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *mix = node->src[3];
    const int64_t width = node->ne[0], stream = task % node->ne[1], token = task / node->ne[1];
    float *sums = memset(tw_row_at(node, stream, token, 0).data, 0, (size_t)width * sizeof(float));
    tw_add_scaled(sums, tw_row_at(node->src[0], token, 0, 0), width,
                  tw_get(tw_row_at(node->src[2], token, 0, 0), stream));
    for (int64_t from = mix ? 0 : stream; from < (mix ? node->ne[1] : stream + 1); from++) {
        tw_add_scaled(sums, tw_row_at(node->src[1], from, token, 0), width,
                      mix ? tw_get(tw_row_at(mix, from, token, 0), stream) : 1);
    }
}
