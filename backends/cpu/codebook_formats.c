// The IQ1, IQ2 and IQ3 formats. A code picks four or eight levels from a codebook, and each level has a sign.
#include "backends/cpu/codebook_formats.h"

#include "core/half.h"

_Alignas(64) const uint16_t tw_codebooks[TW_CODEBOOK_ENTRIES + 1] = {
#include "backends/codebooks.def"
};

static uint32_t word_at(const uint8_t *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

// The eighth sign makes the number of negative ones even.
static uint32_t eight_signs(uint32_t seven) {
    return (seven & 127) | (uint32_t)__builtin_parity(seven & 127) << 7;
}

// A factor stands for an odd number.
static float oddly(uint32_t factor) {
    return (float)(2 * factor + 1);
}

// `count` is 8 or 4.
static void decode_entry(uint32_t entry, int count, const int8_t *levels, uint32_t signs, float scale, float *values) {
    for (int i = 0, bits = 16 / count; i < count; i++) {
        const float value = scale * (float)levels[tw_codebooks[entry] >> bits * i & ((1 << bits) - 1)];
        values[i] = signs >> i & 1 ? -value : value;
    }
}

void tw_decode_iq2_xxs(const uint8_t *restrict block, float *restrict values) {
    const iq2_xxs *b = (const iq2_xxs *)block;
    for (int i = 0; i < LARGE / 8; i++) {
        const uint32_t signs = word_at(b->groups[i / 4].signs);
        decode_entry(TW_CODEBOOK_IQ2_XXS + b->groups[i / 4].codes[i % 4], 8, IQ2_LEVELS,
                     eight_signs(signs >> i % 4 * 7), tw_half_to_float(b->scale) / 8 * oddly(signs >> 28),
                     values + 8 * i);
    }
}

void tw_decode_iq2_xs(const uint8_t *restrict block, float *restrict values) {
    const iq2_xs *b = (const iq2_xs *)block;
    for (int i = 0; i < LARGE / 8; i++) {
        decode_entry(TW_CODEBOOK_IQ2_XS + b->codes[i] % 512u, 8, IQ2_LEVELS, eight_signs(b->codes[i] / 512u),
                     tw_half_to_float(b->scale) / 8 * oddly((uint32_t)field(b->groups, i / 2, 4, 1)), values + 8 * i);
    }
}

void tw_decode_iq2_s(const uint8_t *restrict block, float *restrict values) {
    const iq2_s *b = (const iq2_s *)block;
    for (int i = 0; i < LARGE / 8; i++) {
        decode_entry(TW_CODEBOOK_IQ2_S + (uint32_t)(b->low[i] | field(b->high, i, 2, 1) << 8), 8, IQ2_LEVELS,
                     b->signs[i], tw_half_to_float(b->scale) / 8 * oddly((uint32_t)field(b->groups, i / 2, 4, 1)),
                     values + 8 * i);
    }
}

void tw_decode_iq3_xxs(const uint8_t *restrict block, float *restrict values) {
    const iq3_xxs *b = (const iq3_xxs *)block;
    for (int i = 0; i < LARGE / 4; i++) {
        const uint32_t signs = word_at(b->signs + i / 8 * 4);
        decode_entry(TW_CODEBOOK_IQ3_XXS + b->codes[i], 4, IQ3_XXS_LEVELS,
                     eight_signs(signs >> i / 2 % 4 * 7) >> i % 2 * 4,
                     tw_half_to_float(b->scale) / 4 * oddly(signs >> 28), values + 4 * i);
    }
}

void tw_decode_iq3_s(const uint8_t *restrict block, float *restrict values) {
    const iq3_s *b = (const iq3_s *)block;
    for (int i = 0; i < LARGE / 4; i++) {
        decode_entry(TW_CODEBOOK_IQ3_S + (uint32_t)(b->low[i] | field(b->high, i, 1, 1) << 8), 4, IQ3_S_LEVELS,
                     (uint32_t)field(b->signs, i, 4, 1),
                     tw_half_to_float(b->scale) * oddly((uint32_t)field(b->groups, i / 8, 4, 1)), values + 4 * i);
    }
}

// A weight is -1, 0 or 1, and an eighth more or less.
static void decode_trits(int code, bool is_less, float scale, float *values) {
    static const int8_t EIGHTHS[2][3] = {{-7, 1, 9}, {-9, -1, 7}};
    decode_entry(TW_CODEBOOK_IQ1 + (uint32_t)code, 8, EIGHTHS[is_less], 0, scale / 8, values);
}

void tw_decode_iq1_s(const uint8_t *restrict block, float *restrict values) {
    const iq1_s *b = (const iq1_s *)block;
    for (int i = 0; i < LARGE / 8; i++) {
        const uint16_t group = b->groups[i / 4];
        decode_trits(b->low[i] | (group >> i % 4 * 3 & 7) << 8, group >> 15,
                     tw_half_to_float(b->scale) * oddly(group >> 12 & 7), values + 8 * i);
    }
}

void tw_decode_iq1_m(const uint8_t *restrict block, float *restrict values) {
    const iq1_m *b = (const iq1_m *)block;
    uint16_t scale = 0;
    for (int i = 0; i < 4; i++) {
        scale |= (uint16_t)(b->groups[i] >> 12 << 4 * i);
    }
    for (int i = 0; i < LARGE / 8; i++) {
        const int high = field(b->high, i, 4, 1);
        decode_trits(b->low[i] | (high & 7) << 8, high >> 3,
                     tw_half_to_float(scale) * oddly(b->groups[i / 8] >> i / 2 % 4 * 3 & 7), values + 8 * i);
    }
}
