// What GLSL lacks, or defines too loosely to rely on.

CONSTANT float LARGEST = 3.402823466e38f;
CONSTANT uint MINUS_INFINITY_BITS = 0xff800000u;
CONSTANT uint NOTHING = 0xffffffffu;

FN uint parts_of(uint whole, uint part) {
    return (whole + part - 1) / part;
}

FN float half_value(uint bits) {
    return unpackHalf2x16(bits).x;
}

// Rounds to nearest, ties to even, which packHalf2x16 need not.
FN uint half_bits(float value) {
    const uint bits = floatBitsToUint(value), magnitude = bits & 0x7fffffffu, negative = bits >> 16 & 0x8000u;
    if (magnitude >= (127u + 16) << 23) {
        return negative | (magnitude > 0x7f800000u ? 0x7e00u : 0x7c00u);
    }
    if (magnitude < (127u - 14) << 23) {
        return negative | uint(roundEven(abs(value) * 16777216.0f));
    }
    return negative | (magnitude + 0xfffu + (magnitude >> 13 & 1) - ((127u - 15) << 23)) >> 13;
}

FN uint bfloat_bits(float value) {
    const uint bits = floatBitsToUint(value);
    return (bits & 0x7fffffffu) > 0x7f800000u ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// As core/half.h has them.
FN float e4m3_value(uint bits) {
    const uint magnitude = bits & 127;
    const float value = magnitude < 8 ? float(magnitude) / 512.0f : uintBitsToFloat((magnitude + (120u << 3)) << 20);
    return uintBitsToFloat((magnitude == 127 ? 0x7fc00000u : floatBitsToUint(value)) | (bits & 128) << 24);
}

FN uint e4m3_bits(float value) {
    const uint negative = floatBitsToUint(value) >> 24 & 128, magnitude = floatBitsToUint(value) & 0x7fffffffu;
    if (magnitude >= 0x43e00000u) {
        return negative | (magnitude > 0x7f800000u ? 127u : 126u);
    }
    if (magnitude < (127u - 6) << 23) {
        return negative | uint(roundEven(abs(value) * 512.0f));
    }
    return negative | (magnitude + 0x7ffffu + (magnitude >> 20 & 1) - ((127u - 7) << 23)) >> 20;
}

// The same angle between -pi and pi, where sin and cos are exact enough. A turn is taken in pieces with few digits.
FN float within_one_turn(float angle) {
    const float turns = roundEven(angle * 0.15915494f);
    return fma(turns, -1.0253132e-11f, fma(turns, -1.9353072e-3f, fma(turns, -6.28125f, angle)));
}

FN float exp_minus_one(float x) {
    return abs(x) < 0.05f ? x * (1.0f + x * (0.5f + x * (1.0f / 6.0f + x / 24.0f))) : exp(x) - 1.0f;
}

FN float bounded_tanh(float x) {
    const float grown = exp_minus_one(2.0f * clamp(x, -15.0f, 15.0f));
    return grown / (grown + 2.0f);
}

FN float sigmoid(float x) {
    return 1.0f / (1.0f + exp(min(-x, 87.0f)));
}

FN float softplus(float x) {
    const float small = exp(-abs(x));
    return max(x, 0.0f) + (small < 0.02f ? small * (1.0f - small * (0.5f - small / 3.0f)) : log(1.0f + small));
}

// The normal distribution's integral, by formula 7.1.26 of Abramowitz and Stegun.
FN float normal_share(float x) {
    const float t = 1.0f / (1.0f + 0.23164189f * abs(x));
    const float series = 0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (1.061405429f * t - 1.453152027f)));
    const float tail = 0.5f * t * series * exp(-0.5f * x * x);
    return x < 0.0f ? tail : 1.0f - tail;
}
