// The formats with codebooks, for a block of a panel. Each lane looks up two codes at a time, so its word holds 16
// levels of IQ1 or IQ2, or 8 of IQ3. A step takes one level from each byte of that word: see `spread` in formats.h.
#pragma once

#include "backends/cpu/codebook_formats.h"
#include "backends/cpu/vector/fields.h"

#define EACH_SHORT 0x00010001u

// Bytes `first` and `first + 1` of each word, as the low bytes of its two shorts.
INLINE words two_bytes(words four, int first) {
    return pick_bytes(four, 0x80018000 + (uint32_t)first * EACH_SHORT);
}

// Two neighbouring fields of `bits` bits, from bit `shift` of each word on, at bit `to` of its two shorts.
INLINE words two_fields(words all, int shift, int bits, int to) {
    const uint32_t mask = ((1u << bits) - 1) << to;
    return (moved(all, shift, to) & mask) | (moved(all, shift + bits, 16 + to) & mask << 16);
}

// The low byte of each short, as a nibble in each of its bytes.
INLINE words as_nibbles(words bytes) {
    return (bytes | bytes << 4) & 15 * EACH_BYTE;
}

// Likewise for seven signs. The eighth makes the number of negative ones even.
INLINE words eight_signs(words sevens) {
    static const int8_t PARITY[16] = {0, 8, 8, 0, 8, 0, 0, 8, 8, 0, 0, 8, 0, 8, 8, 0};
    const words nibbles = as_nibbles(sevens);
    return nibbles | (shuffle(repeated(PARITY), (nibbles ^ nibbles << 8) & 0x0f00 * EACH_SHORT));
}

// Each byte's rank of `bits` bits for that step, with its sign above it.
INLINE words signed_ranks(words ranks, int bits, words signs, int step) {
    return (ranks >> (bits == 2 ? 2 : 4) * step & ((1u << bits) - 1) * EACH_BYTE) |
           (moved(signs, step, bits) & EACH_BYTE << bits);
}

INLINE words iq2_levels(tw_type type, const uint8_t *block, int i) {
    const int pair = i / 16;
    words ranks, signs;
    if (type == TW_TYPE_IQ2_XXS) {
        const uint8_t *group = AT(iq2_xxs, groups) + pair / 2 * 8 * LANES;
        ranks = look_up_pairs(tw_codebooks + TW_CODEBOOK_IQ2_XXS, 256, two_bytes(word_with(group, 0), pair % 2 * 2));
        signs = eight_signs(two_fields(word_with(group, 4), pair % 2 * 14, 7, 0));
    } else if (type == TW_TYPE_IQ2_XS) {
        const words codes = word_with(AT(iq2_xs, codes), 4 * pair);
        ranks = look_up_pairs(tw_codebooks + TW_CODEBOOK_IQ2_XS, 512, codes);
        signs = eight_signs(codes >> 9 & 127 * EACH_SHORT);
    } else {
        const words low = two_bytes(word_with(AT(iq2_s, low), 2 * pair), pair % 2 * 2);
        const words high = two_fields(word_with(AT(iq2_s, high), pair / 2), pair % 8 * 4, 2, 8);
        ranks = look_up_pairs(tw_codebooks + TW_CODEBOOK_IQ2_S, 1024, low | high);
        signs = as_nibbles(two_bytes(word_with(AT(iq2_s, signs), 2 * pair), pair % 2 * 2));
    }
    return shuffle(wide_levels(repeated(IQ2_LEVELS)), signed_ranks(ranks, 2, signs, i % 16 / 4));
}

INLINE words iq3_levels(tw_type type, const uint8_t *block, int i) {
    const int pair = i / 8;
    words ranks, nibbles; // The signs of 16 elements.
    if (type == TW_TYPE_IQ3_XXS) {
        const words codes = two_bytes(word_with(AT(iq3_xxs, codes), 2 * pair), pair % 2 * 2);
        ranks = look_up_pairs(tw_codebooks + TW_CODEBOOK_IQ3_XXS, 256, codes);
        nibbles = eight_signs(two_fields(word_with(AT(iq3_xxs, signs), pair), pair % 4 / 2 * 14, 7, 0));
    } else {
        const words low = two_bytes(word_with(AT(iq3_s, low), 2 * pair), pair % 2 * 2);
        const words high = two_fields(word_with(AT(iq3_s, high), pair / 4), pair % 16 * 2, 1, 8);
        ranks = look_up_pairs(tw_codebooks + TW_CODEBOOK_IQ3_S, 512, low | high);
        nibbles = as_nibbles(two_bytes(word_with(AT(iq3_s, signs), pair), pair % 4 / 2 * 2));
    }
    const words two = two_bytes(nibbles, pair % 2 * 2), signs = two | two << 6;
    const words levels =
        type == TW_TYPE_IQ3_XXS ? wide_levels(repeated(IQ3_XXS_LEVELS)) : raised_by_16(repeated(IQ3_S_LEVELS));
    return shuffle(levels, signed_ranks(ranks, 3, signs, i % 8 / 4));
}

// Group `group` of IQ1_S, in the low short.
INLINE words iq1_s_group(const uint8_t *block, int group) {
    return word_with(AT(iq1_s, groups), 2 * group) >> group % 2 * 16;
}

// A weight is -1, 0 or 1, and an eighth more or less, so the levels count in eighths.
INLINE words iq1_levels(tw_type type, const uint8_t *block, int i) {
    const int pair = i / 16, step = i % 16 / 4;
    const uint8_t *low = type == TW_TYPE_IQ1_S ? AT(iq1_s, low) : AT(iq1_m, low);
    const words high = type == TW_TYPE_IQ1_S ? two_fields(iq1_s_group(block, pair / 2), pair % 2 * 6, 3, 8)
                                             : two_fields(word_with(AT(iq1_m, high), pair), pair % 4 * 8, 4, 8);
    const words ranks =
        look_up_pairs(tw_codebooks + TW_CODEBOOK_IQ1, 2048, two_bytes(word_with(low, 2 * pair), pair % 2 * 2) | high);
    const words is_less = type == TW_TYPE_IQ1_S ? pick_bytes(iq1_s_group(block, pair / 2), EACH_BYTE) >> 6
                                                : pick_bytes(high, 0x03030101) >> 2;
    return (moved(ranks, 2 * step, 3) & 24 * EACH_BYTE) | (~is_less & 2 * EACH_BYTE);
}

INLINE floats oddly(ints factors) {
    return to_floats(2 * factors + 1);
}

INLINE floats iq1_m_scale(const uint8_t *block, int group) {
    const uint8_t *groups = AT(iq1_m, groups);
    const words early = word_with(groups, 0), late = word_with(groups, 4);
    const words half = (early >> 12 & 15) | (early >> 24 & 0xf0) | (late >> 4 & 0xf00) | (late >> 16 & 0xf000);
    // As floats these bits are 2^-112 of the half, and the levels are eighths.
    const floats scale = (floats)((half & 0x7fff) << 13 | (half & 0x8000) << 16) * 0x1p109f;
    return scale * oddly(bits_of(groups, group / 4 * 2, group % 4 * 3, 3));
}

INLINE floats codebook_scale(tw_type type, const uint8_t *block, int group) {
    switch (type) {
    case TW_TYPE_IQ1_S:
        return from_halves(block) / 8 * oddly((ints)iq1_s_group(block, group) >> 12 & 7);
    case TW_TYPE_IQ1_M:
        return iq1_m_scale(block, group);
    case TW_TYPE_IQ2_XXS:
        return from_halves(block) / 8 * oddly(bits_of(AT(iq2_xxs, groups), 8 * group + 7, 4, 4));
    case TW_TYPE_IQ2_XS:
        return from_halves(block) / 8 * oddly(bits_of(AT(iq2_xs, groups), group / 2, group % 2 * 4, 4));
    case TW_TYPE_IQ2_S:
        return from_halves(block) / 8 * oddly(bits_of(AT(iq2_s, groups), group / 2, group % 2 * 4, 4));
    case TW_TYPE_IQ3_XXS:
        return from_halves(block) / 4 * oddly(bits_of(AT(iq3_xxs, signs), 4 * group + 3, 4, 4));
    default:
        return from_halves(block) * oddly(bits_of(AT(iq3_s, groups), group / 2, group % 2 * 4, 4));
    }
}
