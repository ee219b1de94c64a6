// IEEE 754 half precision, bfloat16 and the 8-bit E4M3, in portable C.
#pragma once

#include <math.h>
#include <string.h>

#include "core/base.h"

#define TW_HALF_MAX 65504.0f

static inline float tw_half_to_float(uint16_t half) {
    const uint32_t magnitude = half & 0x7fffu;
    uint32_t bits = magnitude << 13;
    float value;
    if (magnitude >= 0x7c00) {
        bits |= 0x7f800000;
        memcpy(&value, &bits, sizeof value);
    } else if (magnitude < 0x0400) {
        value = (float)magnitude * 0x1p-24f;
    } else {
        bits += (127 - 15) << 23;
        memcpy(&value, &bits, sizeof value);
    }
    return half & 0x8000 ? -value : value;
}

// Rounds to nearest, ties to even.
static inline uint16_t tw_float_to_half(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t sign = bits >> 16 & 0x8000;
    bits &= 0x7fffffff;
    if (bits >= (127 + 16) << 23) {
        return (uint16_t)(sign | (bits > 0x7f800000 ? 0x7e00 : 0x7c00));
    }
    if (bits < (127 - 14) << 23) {
        // Floats near 0.5 are 2^-24 apart, like subnormal halves, so the addition does the rounding.
        const float shifted = fabsf(value) + 0.5f;
        memcpy(&bits, &shifted, sizeof bits);
        return (uint16_t)(sign | (bits & 0x7ff));
    }
    bits += 0xfff + (bits >> 13 & 1);
    return (uint16_t)(sign | (bits - ((127 - 15) << 23)) >> 13);
}

static inline float tw_bfloat_to_float(uint16_t upper_half) {
    const uint32_t bits = (uint32_t)upper_half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// Rounds to nearest, ties to even.
static inline uint16_t tw_float_to_bfloat(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)(isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// E4M3 has no infinities, and only its largest magnitude is no number.
static inline float tw_e4m3_to_float(uint8_t bits) {
    const float magnitude = (bits & 127) == 127 ? NAN : tw_half_to_float((uint16_t)((bits & 127) << 7)) * 256;
    return bits & 128 ? -magnitude : magnitude;
}

// Rounds to nearest, ties to even. What is too large becomes the largest number.
static inline uint8_t tw_float_to_e4m3(float value) {
    const float magnitude = fminf(fabsf(value), 448);
    uint32_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    bits = magnitude < 0x1p-6f ? (uint32_t)rintf(magnitude * 512)
                               : (bits + 0x7ffff + (bits >> 20 & 1) - ((127 - 7) << 23)) >> 20;
    return (uint8_t)((isnan(value) ? 127 : bits) | (signbit(value) ? 128 : 0));
}
