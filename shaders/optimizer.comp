// OPT_STEP_ADAMW and OPT_STEP_SGD, as backends/cpu/kernels/training.c defines them.
#include "shaders/lib/all.glsl"

FN float descend(Row weights, uint i, float rate, float decay, float change) {
    const float weight = get(weights, i) * (1.0f - rate * decay) - rate * change;
    set(weights, i, weight);
    return weight;
}

FN float blend_into(Row average, uint i, float kept, float value) {
    const float blended = get(average, i) * kept + value * (1.0f - kept);
    set(average, i, blended);
    return blended;
}

FN float element(Place at, uint i) {
    const float gradient = get(row_of(2, at), i);
    if (OP == TW_OP_OPT_STEP_SGD) {
        return descend(row_of(1, at), i, get(packed_from(3, 0), 0), get(packed_from(3, 0), 1), gradient);
    }
    const Row given = packed_from(5, 0);
    const float mean = blend_into(row_of(3, at), i, get(given, 1), gradient);
    const float square = blend_into(row_of(4, at), i, get(given, 2), gradient * gradient);
    return descend(row_of(1, at), i, get(given, 0), get(given, 4),
                   mean * get(given, 5) / (sqrt(square * get(given, 6)) + get(given, 3)));
}

#include "shaders/lib/by_element.glsl"
