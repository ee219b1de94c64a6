// The meaning of each format whose layout is in blocks.h.
#include "backends/cpu/formats.h"

#include "backends/cpu/codebook_formats.h"
#include "backends/cpu/encoders.h"
#include "core/half.h"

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

// ---- Blocks of 64 to 256 with very few levels

static void decode_q1_0(const uint8_t *restrict block, float *restrict values) {
    const q1_0 *b = (const q1_0 *)block;
    for (int i = 0; i < 128; i++) {
        values[i] = (float)(2 * field(b->low, i, 1, 1) - 1) * tw_half_to_float(b->scale);
    }
}

static void decode_q2_0(const uint8_t *restrict block, float *restrict values) {
    const q2_0 *b = (const q2_0 *)block;
    for (int i = 0; i < 64; i++) {
        values[i] = (float)(field(b->low, i, 2, 1) - 1) * tw_half_to_float(b->scale);
    }
}

static void decode_tq1_0(const uint8_t *restrict block, float *restrict values) {
    const tq1_0 *b = (const tq1_0 *)block;
    for (int i = 0; i < LARGE; i++) {
        const int level = (uint8_t)(b->trits[trit_byte(i)] * trit_shifter(i)) * 3 >> 8;
        values[i] = (float)(level - 1) * tw_half_to_float(b->scale);
    }
}

static void decode_tq2_0(const uint8_t *restrict block, float *restrict values) {
    const tq2_0 *b = (const tq2_0 *)block;
    for (int i = 0; i < LARGE; i++) {
        values[i] = (float)(field(b->low, i, 2, 32) - 1) * tw_half_to_float(b->scale);
    }
}

// A scale has no sign, and 127, which would be no number, means zero.
static void decode_nvfp4(const uint8_t *restrict block, float *restrict values) {
    const nvfp4 *b = (const nvfp4 *)block;
    for (int i = 0; i < 64; i++) {
        const uint8_t bits = b->scales[i / 16];
        values[i] = (float)TWICE_E2M1[field(b->low, i, 4, 8)] * (bits == 127 ? 0 : tw_e4m3_to_float(bits & 127) / 2);
    }
}

const tw_codec tw_codecs[TW_KNOWN_TYPES] = {
    [TW_TYPE_Q4_0] = {decode_q4_0, tw_encode_q4_0},
    [TW_TYPE_Q4_1] = {decode_q4_1, tw_encode_q4_1},
    [TW_TYPE_Q5_0] = {decode_q5_0, tw_encode_q5_0},
    [TW_TYPE_Q5_1] = {decode_q5_1, tw_encode_q5_1},
    [TW_TYPE_Q8_0] = {decode_q8_0, tw_encode_q8_0},
    [TW_TYPE_IQ4_NL] = {decode_iq4_nl, tw_encode_iq4_nl},
    [TW_TYPE_MXFP4] = {decode_mxfp4, tw_encode_mxfp4},
    [TW_TYPE_Q2_K] = {decode_q2_k, NULL},
    [TW_TYPE_Q3_K] = {decode_q3_k, NULL},
    [TW_TYPE_Q4_K] = {decode_q4_k, NULL},
    [TW_TYPE_Q5_K] = {decode_q5_k, NULL},
    [TW_TYPE_Q6_K] = {decode_q6_k, NULL},
    [TW_TYPE_IQ4_XS] = {decode_iq4_xs, NULL},
    [TW_TYPE_Q1_0] = {decode_q1_0, tw_encode_q1_0},
    [TW_TYPE_Q2_0] = {decode_q2_0, tw_encode_q2_0},
    [TW_TYPE_TQ1_0] = {decode_tq1_0, tw_encode_tq1_0},
    [TW_TYPE_TQ2_0] = {decode_tq2_0, tw_encode_tq2_0},
    [TW_TYPE_NVFP4] = {decode_nvfp4, tw_encode_nvfp4},
    [TW_TYPE_IQ1_S] = {tw_decode_iq1_s, NULL},
    [TW_TYPE_IQ1_M] = {tw_decode_iq1_m, NULL},
    [TW_TYPE_IQ2_XXS] = {tw_decode_iq2_xxs, NULL},
    [TW_TYPE_IQ2_XS] = {tw_decode_iq2_xs, NULL},
    [TW_TYPE_IQ2_S] = {tw_decode_iq2_s, NULL},
    [TW_TYPE_IQ3_XXS] = {tw_decode_iq3_xxs, NULL},
    [TW_TYPE_IQ3_S] = {tw_decode_iq3_s, NULL},
};
