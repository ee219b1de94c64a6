// DSV4_HC_PRE and DSV4_HC_POST, as backends/cpu/kernels/hyper.c defines them.
#include "shaders/lib/all.glsl"

FN float into_layer(uint token, uint i) {
    float sum = 0.0f;
    for (uint stream = 0; stream < extent(1, 1); stream++) {
        const float weight =
            args.params[1] != 0 ? sigmoid(get(row_at(2, stream, token, 0), i)) : get(row_at(2, token, 0, 0), stream);
        sum += get(row_at(1, stream, token, 0), i) * weight;
    }
    return sum * uintBitsToFloat(args.params[0] ^ uint(TW_BITS_OF_ONE));
}

FN float out_of_layer(uint stream, uint token, uint i) {
    float sum = get(row_at(1, token, 0, 0), i) * get(row_at(3, token, 0, 0), stream);
    if (!has(4)) {
        return sum + get(row_at(2, stream, token, 0), i);
    }
    for (uint from = 0; from < extent(2, 1); from++) {
        sum += get(row_at(2, from, token, 0), i) * get(row_at(4, from, token, 0), stream);
    }
    return sum;
}

FN float element(Place at, uint i) {
    return OP == TW_OP_DSV4_HC_PRE ? into_layer(at.i1, i) : out_of_layer(at.i1, at.i2, i);
}

#include "shaders/lib/by_element.glsl"
