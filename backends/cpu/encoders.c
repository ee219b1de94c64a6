// A format leaves the choice of scale open; these choose as ggml does, so that KV caches agree.
#include "backends/cpu/encoders.h"

#include "backends/cpu/blocks.h"
#include "core/half.h"

// The first value of the largest magnitude.
static float extreme(const float *values, int count) {
    float found = 0;
    for (int i = 0; i < count; i++) {
        found = fabsf(values[i]) > fabsf(found) ? values[i] : found;
    }
    return found;
}

static float inverse_or_zero(float scale) {
    return scale != 0 ? 1 / scale : 0;
}

// Also for what is not a number, which a cast may not meet.
static int whole_within(float value, float least, float most) {
    return (int)fminf(fmaxf(value, least), most);
}

static void pack_levels(const int *levels, uint8_t *low, uint8_t *high) {
    for (int i = 0; i < SMALL / 2; i++) {
        low[i] = (uint8_t)((levels[i] & 15) | levels[i + SMALL / 2] << 4);
    }
    for (int i = 0; high && i < SMALL; i++) {
        high[i / 8] = (uint8_t)((i % 8 ? high[i / 8] : 0) | levels[i] >> 4 << i % 8);
    }
}

// The inverse of decode_linear in formats.c. Returns the scale as a half.
static uint16_t encode_linear(const float *values, float zero, float scale, float least, uint8_t *low, uint8_t *high) {
    const float inverse = inverse_or_zero(scale);
    int levels[SMALL];
    for (int i = 0; i < SMALL; i++) {
        levels[i] = whole_within((values[i] - least) * inverse + (zero + 0.5f), 0, high ? 31 : 15);
    }
    pack_levels(levels, low, high);
    return tw_float_to_half(scale);
}

static uint16_t encode_range(const float *values, uint16_t *least_half, uint8_t *low, uint8_t *high) {
    float least = values[0], most = values[0];
    for (int i = 1; i < SMALL; i++) {
        least = fminf(least, values[i]);
        most = fmaxf(most, values[i]);
    }
    *least_half = tw_float_to_half(least);
    return encode_linear(values, 0, (most - least) / (high ? 31.0f : 15.0f), least, low, high);
}

void tw_encode_q4_0(const float *restrict values, uint8_t *restrict block) {
    q4_0 *b = (q4_0 *)block;
    b->scale = encode_linear(values, 8, extreme(values, SMALL) / -8, 0, b->low, NULL);
}

void tw_encode_q4_1(const float *restrict values, uint8_t *restrict block) {
    q4_1 *b = (q4_1 *)block;
    b->scale = encode_range(values, &b->least, b->low, NULL);
}

void tw_encode_q5_0(const float *restrict values, uint8_t *restrict block) {
    q5_0 *b = (q5_0 *)block;
    b->scale = encode_linear(values, 16, extreme(values, SMALL) / -16, 0, b->low, b->high);
}

void tw_encode_q5_1(const float *restrict values, uint8_t *restrict block) {
    q5_1 *b = (q5_1 *)block;
    b->scale = encode_range(values, &b->least, b->low, b->high);
}

void tw_encode_q8_0(const float *restrict values, uint8_t *restrict block) {
    q8_0 *b = (q8_0 *)block;
    const float largest = fabsf(extreme(values, SMALL)), inverse = largest != 0 ? 127 / largest : 0;
    b->scale = tw_float_to_half(largest / 127);
    for (int i = 0; i < SMALL; i++) {
        b->levels[i] = (int8_t)whole_within(rintf(values[i] * inverse), -127, 127);
    }
}

// The extreme value takes the lowest level. The scale is then fitted by least squares, each value weighted by its
// square.
void tw_encode_iq4_nl(const float *restrict values, uint8_t *restrict block) {
    iq4_nl *b = (iq4_nl *)block;
    const float inverse = inverse_or_zero(extreme(values, SMALL) / (float)IQ4_LEVELS[0]);
    int levels[SMALL] = {0};
    float along = 0, norm = 0;
    for (int i = 0; i < SMALL; i++) {
        while (levels[i] < 15 &&
               2 * (values[i] * inverse) >= (float)(IQ4_LEVELS[levels[i]] + IQ4_LEVELS[levels[i] + 1])) {
            levels[i]++;
        }
        const float weighted = values[i] * values[i] * (float)IQ4_LEVELS[levels[i]];
        along += weighted * values[i];
        norm += weighted * (float)IQ4_LEVELS[levels[i]];
    }
    b->scale = tw_float_to_half(norm > 0 ? along / norm : 0);
    pack_levels(levels, b->low, NULL);
}

// ---- Floats of 4 bits

// The first of the nearest.
static int e2m1_of(float value, float scale) {
    int best = 0;
    for (int i = 1; i < 16; i++) {
        best = fabsf((float)TWICE_E2M1[i] * scale - value) < fabsf((float)TWICE_E2M1[best] * scale - value) ? i : best;
    }
    return best;
}

static void pack_e2m1(const float *values, int count, float scale, uint8_t *low) {
    for (int i = 0; i < count / 2; i++) {
        low[i] = (uint8_t)(e2m1_of(values[i], scale) | e2m1_of(values[i + count / 2], scale) << 4);
    }
}

void tw_encode_mxfp4(const float *restrict values, uint8_t *restrict block) {
    mxfp4 *b = (mxfp4 *)block;
    b->exponent = (uint8_t)whole_within(logbf(extreme(values, SMALL)) + 125, 0, 254);
    pack_e2m1(values, SMALL, ldexpf(1, b->exponent - 128), b->low);
}

// A scale that lies halfway between two is rounded up.
void tw_encode_nvfp4(const float *restrict values, uint8_t *restrict block) {
    nvfp4 *b = (nvfp4 *)block;
    for (int group = 0; group < 4; group++, values += 16) {
        b->scales[group] = tw_float_to_e4m3(nextafterf(fabsf(extreme(values, 16)) / 6, INFINITY));
        pack_e2m1(values, 16, tw_e4m3_to_float(b->scales[group]) / 2, b->low + 8 * group);
    }
}

// ---- Two or three levels

void tw_encode_q1_0(const float *restrict values, uint8_t *restrict block) {
    q1_0 *b = memset(block, 0, sizeof *b);
    float total = 0;
    for (int i = 0; i < 128; i++) {
        total += fabsf(values[i]);
        b->low[i / 8] |= (uint8_t)((values[i] >= 0) << i % 8);
    }
    b->scale = tw_float_to_half(total / 128);
}

static int trit_of(float value, float largest) {
    return whole_within(roundf(value * inverse_or_zero(largest)) + 1, 0, 2);
}

// Into fields of 2 bits, as `field` reads them. Returns the scale as a half.
static uint16_t encode_pairs(const float *values, int count, int span, uint8_t *low) {
    const float largest = fabsf(extreme(values, count));
    memset(low, 0, (size_t)count / 4);
    for (int i = 0; i < count; i++) {
        low[i / (4 * span) * span + i % span] |= (uint8_t)(trit_of(values[i], largest) << i / span % 4 * 2);
    }
    return tw_float_to_half(largest);
}

void tw_encode_q2_0(const float *restrict values, uint8_t *restrict block) {
    q2_0 *b = (q2_0 *)block;
    b->scale = encode_pairs(values, 64, 1, b->low);
}

void tw_encode_tq2_0(const float *restrict values, uint8_t *restrict block) {
    tq2_0 *b = (tq2_0 *)block;
    b->scale = encode_pairs(values, LARGE, 32, b->low);
}

// A byte is its five digits as a fraction of 243, rounded up.
void tw_encode_tq1_0(const float *restrict values, uint8_t *restrict block) {
    tq1_0 *b = (tq1_0 *)block;
    const float largest = fabsf(extreme(values, LARGE));
    uint32_t numbers[sizeof b->trits] = {0};
    for (int i = 0; i < LARGE; i++) {
        numbers[trit_byte(i)] += (uint32_t)trit_of(values[i], largest) * (81 / trit_shifter(i));
    }
    for (size_t i = 0; i < sizeof b->trits; i++) {
        b->trits[i] = (uint8_t)((numbers[i] * 256 + 242) / 243);
    }
    b->scale = tw_float_to_half(largest);
}
