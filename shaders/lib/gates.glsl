// Gated units, and the activations that they share with unary ops.

FN float activate(float x) {
    switch (OP) {
    case TW_OP_RELU:
    case TW_OP_REGLU:
        return max(x, 0.0f);
    case TW_OP_GELU:
    case TW_OP_GEGLU:
        return x * sigmoid(1.5957691f * x * (1.0f + 0.044715f * x * x));
    case TW_OP_GELU_ERF:
    case TW_OP_GEGLU_ERF:
        return x * normal_share(x);
    case TW_OP_GELU_QUICK:
    case TW_OP_GEGLU_QUICK:
        return x * sigmoid(1.702f * x);
    default:
        return x * sigmoid(x);
    }
}

FN float gated(float gate, float value) {
    if (OP == TW_OP_SWIGLU_OAI) {
        const float limit = float_param(3), capped = min(gate, limit);
        return capped * sigmoid(float_param(2) * capped) * (max(min(value, limit), -limit) + 1.0f);
    }
    if (OP == TW_OP_SWIGLU_CLAMP) {
        const float limit = float_param(3), capped = min(gate, limit);
        return capped * sigmoid(capped) * max(min(value, limit), -limit);
    }
    return activate(gate) * value;
}
