// The meaning of each format whose layout is in blocks.h.
#include "backends/cpu/formats.h"

#include "backends/cpu/blocks.h"
#include "core/half.h"

// Element `i` of fields of `bits` bits. Each `span` of bytes holds `span` elements in its lowest bits, then the next.
static inline int field(const uint8_t *bytes, int i, int bits, int span) {
    const int per_span = span * 8 / bits;
    return bytes[i / per_span * span + i % span] >> (i % per_span / span * bits) & ((1 << bits) - 1);
}

// ---- Blocks of 32, with one scale

// value = (level - zero) * scale + least. `high` holds a fifth bit for each level, or is NULL.
static inline void decode_linear(const uint8_t *low, const uint8_t *high, int zero, float scale, float least,
                                 float *restrict values) {
    for (int i = 0; i < SMALL / 2; i++) {
        const int first = (low[i] & 15) | (high ? field(high, i, 1, 1) << 4 : 0);
        const int second = low[i] >> 4 | (high ? field(high, i + SMALL / 2, 1, 1) << 4 : 0);
        values[i] = (float)(first - zero) * scale + least;
        values[i + SMALL / 2] = (float)(second - zero) * scale + least;
    }
}

static void decode_by_table(const uint8_t *low, const int8_t *table, float scale, float *restrict values) {
    for (int i = 0; i < SMALL; i++) {
        values[i] = (float)table[field(low, i, 4, 16)] * scale;
    }
}

static void decode_q4_0(const uint8_t *restrict block, float *restrict values) {
    const q4_0 *b = (const q4_0 *)block;
    decode_linear(b->low, NULL, 8, tw_half_to_float(b->scale), 0, values);
}

static void decode_q4_1(const uint8_t *restrict block, float *restrict values) {
    const q4_1 *b = (const q4_1 *)block;
    decode_linear(b->low, NULL, 0, tw_half_to_float(b->scale), tw_half_to_float(b->least), values);
}

static void decode_q5_0(const uint8_t *restrict block, float *restrict values) {
    const q5_0 *b = (const q5_0 *)block;
    decode_linear(b->low, b->high, 16, tw_half_to_float(b->scale), 0, values);
}

static void decode_q5_1(const uint8_t *restrict block, float *restrict values) {
    const q5_1 *b = (const q5_1 *)block;
    decode_linear(b->low, b->high, 0, tw_half_to_float(b->scale), tw_half_to_float(b->least), values);
}

static void decode_q8_0(const uint8_t *restrict block, float *restrict values) {
    const q8_0 *b = (const q8_0 *)block;
    const float scale = tw_half_to_float(b->scale);
    for (int i = 0; i < SMALL; i++) {
        values[i] = (float)b->levels[i] * scale;
    }
}

static void decode_iq4_nl(const uint8_t *restrict block, float *restrict values) {
    const iq4_nl *b = (const iq4_nl *)block;
    decode_by_table(b->low, IQ4_LEVELS, tw_half_to_float(b->scale), values);
}

static void decode_mxfp4(const uint8_t *restrict block, float *restrict values) {
    const mxfp4 *b = (const mxfp4 *)block;
    decode_by_table(b->low, TWICE_E2M1, ldexpf(1, b->exponent - 128), values);
}

// ---- Blocks of 256, whose groups of 16 or 32 each have a small integer that multiplies the block's scale

static void decode_q2_k(const uint8_t *restrict block, float *restrict values) {
    const q2_k *b = (const q2_k *)block;
    const float scale = tw_half_to_float(b->scale), offset_scale = tw_half_to_float(b->offset_scale);
    for (int i = 0; i < LARGE; i++) {
        const int factor = b->groups[i / 16] & 15, offset = b->groups[i / 16] >> 4;
        values[i] = scale * (float)factor * (float)field(b->low, i, 2, 32) - offset_scale * (float)offset;
    }
}

static void decode_q3_k(const uint8_t *restrict block, float *restrict values) {
    const q3_k *b = (const q3_k *)block;
    for (int group = 0; group < 16; group++) {
        const int factor = (field(b->groups_low, group, 4, 8) | field(b->groups_high, group, 2, 4) << 4) - 32;
        const float scale = tw_half_to_float(b->scale) * (float)factor;
        for (int i = 16 * group; i < 16 * (group + 1); i++) {
            values[i] = scale * (float)((field(b->low, i, 2, 32) | field(b->high, i, 1, 32) << 2) - 4);
        }
    }
}

// Eight factors (`which` 0) and eight offsets (1) of 6 bits share 12 bytes. The last four of each are in two pieces.
static float six_bits(const k_header *header, int which, int group) {
    const int shared = header->groups[4 * which + group % 4];
    return (float)(group < 4 ? shared & 63 : (header->groups[4 + group] >> 4 * which & 15) | shared >> 6 << 4);
}

static inline void decode_offset_groups(const k_header *header, const uint8_t *low, const uint8_t *high,
                                        float *restrict values) {
    for (int group = 0; group < 8; group++) {
        const float scale = tw_half_to_float(header->scale) * six_bits(header, 0, group);
        const float offset = tw_half_to_float(header->offset_scale) * six_bits(header, 1, group);
        for (int i = 32 * group; i < 32 * (group + 1); i++) {
            values[i] = scale * (float)(field(low, i, 4, 32) | (high ? field(high, i, 1, 32) << 4 : 0)) - offset;
        }
    }
}

static void decode_q4_k(const uint8_t *restrict block, float *restrict values) {
    const q4_k *b = (const q4_k *)block;
    decode_offset_groups(&b->header, b->low, NULL, values);
}

static void decode_q5_k(const uint8_t *restrict block, float *restrict values) {
    const q5_k *b = (const q5_k *)block;
    decode_offset_groups(&b->header, b->low, b->high, values);
}

static void decode_q6_k(const uint8_t *restrict block, float *restrict values) {
    const q6_k *b = (const q6_k *)block;
    for (int group = 0; group < 16; group++) {
        const float scale = tw_half_to_float(b->scale) * (float)b->groups[group];
        for (int i = 16 * group; i < 16 * (group + 1); i++) {
            values[i] = scale * (float)((field(b->low, i, 4, 64) | field(b->high, i, 2, 32) << 4) - 32);
        }
    }
}

static void decode_iq4_xs(const uint8_t *restrict block, float *restrict values) {
    const iq4_xs *b = (const iq4_xs *)block;
    for (int group = 0; group < 8; group++) {
        const int factor = (field(b->groups_low, group, 4, 1) | field(b->groups_high, group, 2, 1) << 4) - 32;
        decode_by_table(b->low + 16 * group, IQ4_LEVELS, tw_half_to_float(b->scale) * (float)factor,
                        values + SMALL * group);
    }
}

// ---- Encoding. A format leaves the choice of scale open; these choose as ggml does, so that KV caches agree.

// The first value of the largest magnitude.
static float extreme(const float *values) {
    float found = 0;
    for (int i = 0; i < SMALL; i++) {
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

// The inverse of decode_linear. Returns the scale as a half.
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

static void encode_q4_0(const float *restrict values, uint8_t *restrict block) {
    q4_0 *b = (q4_0 *)block;
    b->scale = encode_linear(values, 8, extreme(values) / -8, 0, b->low, NULL);
}

static void encode_q4_1(const float *restrict values, uint8_t *restrict block) {
    q4_1 *b = (q4_1 *)block;
    b->scale = encode_range(values, &b->least, b->low, NULL);
}

static void encode_q5_0(const float *restrict values, uint8_t *restrict block) {
    q5_0 *b = (q5_0 *)block;
    b->scale = encode_linear(values, 16, extreme(values) / -16, 0, b->low, b->high);
}

static void encode_q5_1(const float *restrict values, uint8_t *restrict block) {
    q5_1 *b = (q5_1 *)block;
    b->scale = encode_range(values, &b->least, b->low, b->high);
}

static void encode_q8_0(const float *restrict values, uint8_t *restrict block) {
    q8_0 *b = (q8_0 *)block;
    const float largest = fabsf(extreme(values)), inverse = largest != 0 ? 127 / largest : 0;
    b->scale = tw_float_to_half(largest / 127);
    for (int i = 0; i < SMALL; i++) {
        b->levels[i] = (int8_t)whole_within(rintf(values[i] * inverse), -127, 127);
    }
}

// The extreme value takes the lowest level. The scale is then fitted by least squares, each value weighted by its
// square.
static void encode_iq4_nl(const float *restrict values, uint8_t *restrict block) {
    iq4_nl *b = (iq4_nl *)block;
    const float inverse = inverse_or_zero(extreme(values) / (float)IQ4_LEVELS[0]);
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

const tw_codec tw_codecs[TW_KNOWN_TYPES] = {
    [TW_TYPE_Q4_0] = {decode_q4_0, encode_q4_0}, [TW_TYPE_Q4_1] = {decode_q4_1, encode_q4_1},
    [TW_TYPE_Q5_0] = {decode_q5_0, encode_q5_0}, [TW_TYPE_Q5_1] = {decode_q5_1, encode_q5_1},
    [TW_TYPE_Q8_0] = {decode_q8_0, encode_q8_0}, [TW_TYPE_IQ4_NL] = {decode_iq4_nl, encode_iq4_nl},
    [TW_TYPE_MXFP4] = {decode_mxfp4, NULL},      [TW_TYPE_Q2_K] = {decode_q2_k, NULL},
    [TW_TYPE_Q3_K] = {decode_q3_k, NULL},        [TW_TYPE_Q4_K] = {decode_q4_k, NULL},
    [TW_TYPE_Q5_K] = {decode_q5_k, NULL},        [TW_TYPE_Q6_K] = {decode_q6_k, NULL},
    [TW_TYPE_IQ4_XS] = {decode_iq4_xs, NULL},
};
