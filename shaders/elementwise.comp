// Ops that compute each element of the result from the same place in their sources, or from none.
#include "shaders/lib/all.glsl"
#include "shaders/lib/gates.glsl"

FN float xielu(float x) {
    const float curve = x > 0.0f ? float_param(2) * x * x : float_param(1) * (exp_minus_one(min(x, float_param(4))) - x);
    return curve + float_param(3) * x;
}

FN float unary(float x) {
    switch (OP) {
    case TW_OP_SQR:
        return x * x;
    case TW_OP_SQRT:
        return sqrt(x);
    case TW_OP_LOG:
        return log(x);
    case TW_OP_SIN:
        return sin(within_one_turn(x));
    case TW_OP_COS:
        return cos(within_one_turn(x));
    case TW_OP_FILL:
        return float_param(0);
    case TW_OP_SCALE:
        return x * float_param(0) + float_param(1);
    case TW_OP_CLAMP:
        return max(min(x, float_param(1)), float_param(0));
    case TW_OP_LEAKY_RELU:
        return x > 0.0f ? x : x * float_param(0);
    case TW_OP_ABS:
        return abs(x);
    case TW_OP_SGN:
        return x > 0.0f ? 1.0f : x < 0.0f ? -1.0f : 0.0f;
    case TW_OP_NEG:
        return -x;
    case TW_OP_STEP:
        return x > 0.0f ? 1.0f : 0.0f;
    case TW_OP_TANH:
        return bounded_tanh(x);
    case TW_OP_ELU:
        return x > 0.0f ? x : exp_minus_one(x);
    case TW_OP_SIGMOID:
        return sigmoid(x);
    case TW_OP_HARDSWISH:
        return x * clamp((x + 3.0f) / 6.0f, 0.0f, 1.0f);
    case TW_OP_HARDSIGMOID:
        return clamp((x + 3.0f) / 6.0f, 0.0f, 1.0f);
    case TW_OP_EXP:
        return exp(x);
    case TW_OP_EXPM1:
        return exp_minus_one(x);
    case TW_OP_SOFTPLUS:
        return softplus(x);
    case TW_OP_XIELU:
        return xielu(x);
    case TW_OP_FLOOR:
        return floor(x);
    case TW_OP_CEIL:
        return ceil(x);
    case TW_OP_ROUND:
        return trunc(x + (x < 0.0f ? -0.49999997f : 0.49999997f));
    case TW_OP_TRUNC:
        return trunc(x);
    default:
        return activate(x);
    }
}

FN float binary(float a, float b) {
    switch (OP) {
    case TW_OP_ADD:
    case TW_OP_ADD1:
    case TW_OP_ADD_ID:
        return a + b;
    case TW_OP_SUB:
        return a - b;
    case TW_OP_MUL:
        return a * b;
    case TW_OP_DIV:
        return a / b;
    case TW_OP_SILU_BACK:
        return a * sigmoid(b) * (1.0f + b * sigmoid(-b));
    case TW_OP_SIGMOID_BACK:
        return a * sigmoid(b) * sigmoid(-b);
    default:
        return gated(a, b);
    }
}

// Cosines, then sines, then a zero if the width is odd.
FN float embedded(float timestep, uint i) {
    const uint pairs = args.shape[0] / 2;
    if (i >= 2 * pairs) {
        return 0.0f;
    }
    const float angle = within_one_turn(timestep * exp(-log(float(int_param(1))) * float(i % pairs) / float(pairs)));
    return i < pairs ? cos(angle) : sin(angle);
}

FN float element(Place at, Row second, uint i) {
    if (OP == TW_OP_ARANGE) {
        return float_param(0) + float_param(2) * float(i);
    }
    if (OP == TW_OP_TIMESTEP_EMBEDDING) {
        return embedded(get(row_at(1, 0, 0, 0), at.i1), i);
    }
    const float x = get(row_of(1, at), i);
    if (OP == TW_OP_DIAG_MASK_INF || OP == TW_OP_DIAG_MASK_ZERO) {
        const float hidden = uintBitsToFloat(OP == TW_OP_DIAG_MASK_INF ? MINUS_INFINITY_BITS : 0u);
        return int64_t(i) > int64_t(int_param(0)) + int64_t(at.i1) ? hidden : x;
    }
    return has(2) ? binary(x, get(second, wrapped(i, extent(2, 0)))) : unary(x);
}

FN void main() {
    const Items items = my_items();
    const Row result = row_of(TW_RESULT, items.at);
    Row second = tiled_row(2, items.at);
    if (OP == TW_OP_ADD_ID) {
        const uint id = get_expert(row_at(3, items.at.i2, 0, 0), items.at.i1, extent(2, 1));
        if (id == NOTHING) {
            for (uint i = items.first; i < items.end; i += args.row_threads) {
                set(result, i, get(row_of(1, items.at), i));
            }
            return;
        }
        second = row_at(2, id, 0, 0);
    }
    for (uint i = items.first; i < items.end; i += args.row_threads) {
        set(result, i, element(items.at, second, i));
    }
}
