// Ops that compute each element of the result from the same place in their sources, or from none.
#include "backends/cpu/kernels/kernels.h"

void tw_cpu_arithmetic(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const tw_row result = tw_row_of(node, at), left = tw_row_of(node->src[0], at);
    const tw_row right = tw_tiled_row(node->src[1], at);
    const tw_op op = node->op;
    for (int64_t i = 0; i < node->ne[0]; i++) {
        const float a = tw_get(left, i), b = tw_get(right, i % node->src[1]->ne[0]);
        tw_set(result, i, op == TW_OP_MUL ? a * b : op == TW_OP_SUB ? a - b : op == TW_OP_DIV ? a / b : a + b);
    }
}

void tw_cpu_add_id(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *biases = node->src[1];
    const tw_place at = tw_place_of(node, task);
    int64_t id;
    if (!tw_get_expert(job, tw_row_at(node->src[2], at.i2, 0, 0), at.i1, biases->ne[1], &id)) {
        return;
    }
    const tw_row result = tw_row_of(node, at), row = tw_row_of(node->src[0], at);
    if (id == TW_SKIPPED_ID) {
        tw_copy_elements(result, 0, row, 0, node->ne[0]);
        return;
    }
    const tw_row bias = tw_row_at(biases, id, 0, 0);
    for (int64_t i = 0; i < node->ne[0]; i++) {
        tw_set(result, i, tw_get(row, i) + tw_get(bias, i));
    }
}

static float clamp(float x, float least, float most) {
    return fmaxf(fminf(x, most), least);
}

// x * sigmoid(slope * x)
static float swish(float x, float slope) {
    return x / (1 + expf(-slope * x));
}

float tw_cpu_sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

float tw_cpu_softplus(float x) {
    return x > 20 ? x : log1pf(expf(x));
}

static float xielu(const tw_operand *node, float x) {
    const float below = tw_float_param(node, 1), above = tw_float_param(node, 2);
    const float linear = tw_float_param(node, 3), epsilon = tw_float_param(node, 4);
    return (x > 0 ? above * x * x : below * (expm1f(fminf(x, epsilon)) - x)) + linear * x;
}

float tw_cpu_apply(const tw_operand *node, float x) {
    switch (node->op) {
    case TW_OP_SQR:
        return x * x;
    case TW_OP_SQRT:
        return sqrtf(x);
    case TW_OP_LOG:
        return logf(x);
    case TW_OP_SIN:
        return sinf(x);
    case TW_OP_COS:
        return cosf(x);
    case TW_OP_FILL:
        return tw_float_param(node, 0);
    case TW_OP_SCALE:
        return x * tw_float_param(node, 0) + tw_float_param(node, 1);
    case TW_OP_CLAMP:
        return clamp(x, tw_float_param(node, 0), tw_float_param(node, 1));
    case TW_OP_LEAKY_RELU:
        return x > 0 ? x : x * tw_float_param(node, 0);
    case TW_OP_ABS:
        return fabsf(x);
    case TW_OP_SGN:
        return (float)((x > 0) - (x < 0));
    case TW_OP_NEG:
        return -x;
    case TW_OP_STEP:
        return x > 0 ? 1 : 0;
    case TW_OP_TANH:
        return tanhf(x);
    case TW_OP_ELU:
        return x > 0 ? x : expm1f(x);
    case TW_OP_RELU:
    case TW_OP_REGLU:
        return x > 0 ? x : 0;
    case TW_OP_SIGMOID:
        return tw_cpu_sigmoid(x);
    case TW_OP_GELU:
    case TW_OP_GEGLU:
        return x / 2 * (1 + tanhf(sqrtf((float)M_2_PI) * x * (1 + 0.044715f * x * x)));
    case TW_OP_GELU_ERF:
    case TW_OP_GEGLU_ERF:
        return x / 2 * (1 + erff(x * (float)M_SQRT1_2));
    case TW_OP_GELU_QUICK:
    case TW_OP_GEGLU_QUICK:
        return swish(x, 1.702f);
    case TW_OP_SILU:
    case TW_OP_SWIGLU:
        return swish(x, 1);
    case TW_OP_HARDSWISH:
        return x * clamp((x + 3) / 6, 0, 1);
    case TW_OP_HARDSIGMOID:
        return clamp((x + 3) / 6, 0, 1);
    case TW_OP_EXP:
        return expf(x);
    case TW_OP_EXPM1:
        return expm1f(x);
    case TW_OP_SOFTPLUS:
        return tw_cpu_softplus(x);
    case TW_OP_XIELU:
        return xielu(node, x);
    case TW_OP_FLOOR:
        return floorf(x);
    case TW_OP_CEIL:
        return ceilf(x);
    case TW_OP_ROUND:
        return roundf(x);
    case TW_OP_TRUNC:
        return truncf(x);
    default:
        return NAN;
    }
}

void tw_cpu_unary(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const tw_row result = tw_row_of(node, at), row = tw_row_of(node->src[0], at);
    for (int64_t i = 0; i < node->ne[0]; i++) {
        tw_set(result, i, tw_cpu_apply(node, tw_get(row, i)));
    }
}

float tw_cpu_gate(const tw_operand *unit, float gate, float value) {
    if (unit->op == TW_OP_SWIGLU_OAI) {
        const float slope = tw_float_param(unit, 2), limit = tw_float_param(unit, 3);
        return swish(fminf(gate, limit), slope) * (clamp(value, -limit, limit) + 1);
    }
    if (unit->op == TW_OP_SWIGLU_CLAMP) {
        const float limit = tw_float_param(unit, 3);
        return swish(fminf(gate, limit), 1) * clamp(value, -limit, limit);
    }
    return tw_cpu_apply(unit, gate) * value;
}

// A single source holds the gates and then the values in each row, or the reverse if parameter 1 is set.
void tw_cpu_gated_unit(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const tw_row result = tw_row_of(node, at), gates = tw_row_of(node->src[0], at);
    const tw_row values = node->src[1] ? tw_row_of(node->src[1], at) : gates;
    const int64_t half = node->src[1] ? 0 : node->ne[0], first_gate = node->params[1] ? half : 0;
    for (int64_t i = 0; i < node->ne[0]; i++) {
        tw_set(result, i, tw_cpu_gate(node, tw_get(gates, first_gate + i), tw_get(values, half - first_gate + i)));
    }
}

static float diagonal_mask(const tw_operand *node, tw_place at, int64_t i) {
    const float hidden = node->op == TW_OP_DIAG_MASK_INF ? -INFINITY : 0;
    return i > node->params[0] + at.i1 ? hidden : tw_get(tw_row_of(node->src[0], at), i);
}
TW_KERNEL_BY_ELEMENT(diagonal_mask)

void tw_cpu_arange(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    for (int64_t i = 0; i < node->ne[0]; i++) {
        tw_set(tw_row_at(node, task, 0, 0), i, tw_float_param(node, 0) + tw_float_param(node, 2) * (float)i);
    }
}

// Cosines, then sines, then a zero if the width is odd.
void tw_cpu_timestep_embedding(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_row result = tw_row_at(node, task, 0, 0);
    const float timestep = tw_get(tw_row_at(node->src[0], 0, 0, 0), task), longest_period = (float)node->params[1];
    const int64_t half = node->ne[0] / 2;
    tw_set(result, node->ne[0] - 1, 0);
    for (int64_t i = 0; i < half; i++) {
        const float angle = timestep * expf(-logf(longest_period) * (float)i / (float)half);
        tw_set(result, i, cosf(angle));
        tw_set(result, half + i, sinf(angle));
    }
}
