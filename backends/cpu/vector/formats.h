// The quantized formats again, now for a block of a panel: each lane decodes its own row, four levels at a time.
// A weight is (level - centre) * scale + offset, where the last two belong to a group of 16 or 32 weights.
#pragma once

#include "backends/cpu/vector/codebooks.h"

typedef struct {
    tw_type type;
    size_t bytes;
    int parts; // of 32 weights, in a block
    int group;
    int centre; // such that a narrow sum over a group fits, also where the format itself has none
    bool has_offset;
    int spread; // The four weights of a step lie this far apart, and so many steps take turns. The inputs follow suit.
} format;

// clang-format off
#define FORMATS(X)                             \
    X(Q4_0,    q4_0,    1, 32, 8,    false, 1) \
    X(Q4_1,    q4_1,    1, 32, 0,    true,  1) \
    X(Q5_0,    q5_0,    1, 32, 16,   false, 1) \
    X(Q5_1,    q5_1,    1, 32, 16,   true,  1) \
    X(Q8_0,    q8_0,    1, 32, WIDE, false, 1) \
    X(IQ4_NL,  iq4_nl,  1, 32, WIDE, false, 1) \
    X(MXFP4,   mxfp4,   1, 32, 16,   false, 1) \
    X(NVFP4,   nvfp4,   2, 16, 16,   false, 1) \
    X(Q1_0,    q1_0,    4, 32, 1,    false, 4) \
    X(Q2_0,    q2_0,    2, 32, 1,    false, 4) \
    X(TQ1_0,   tq1_0,   8, 32, 1,    false, 1) \
    X(TQ2_0,   tq2_0,   8, 32, 1,    false, 1) \
    X(Q2_K,    q2_k,    8, 16, 0,    true,  1) \
    X(Q3_K,    q3_k,    8, 16, 4,    false, 1) \
    X(Q4_K,    q4_k,    8, 32, 0,    true,  1) \
    X(Q5_K,    q5_k,    8, 32, 16,   true,  1) \
    X(Q6_K,    q6_k,    8, 16, 32,   false, 1) \
    X(IQ4_XS,  iq4_xs,  8, 32, WIDE, false, 1) \
    X(IQ1_S,   iq1_s,   8, 32, 9,    false, 4) \
    X(IQ1_M,   iq1_m,   8, 16, 9,    false, 4) \
    X(IQ2_XXS, iq2_xxs, 8, 32, WIDE, false, 4) \
    X(IQ2_XS,  iq2_xs,  8, 16, WIDE, false, 4) \
    X(IQ2_S,   iq2_s,   8, 16, WIDE, false, 4) \
    X(IQ3_XXS, iq3_xxs, 8, 32, WIDE, false, 2) \
    X(IQ3_S,   iq3_s,   8, 32, 16,   false, 2)
// clang-format on

// The weight of a part that a byte of a step's levels stands for.
INLINE int weight_at(int spread, int step, int byte) {
    return step / spread * 4 * spread + byte * spread + step % spread;
}

// One multiplication spreads four neighbouring bits over the bytes.
INLINE words fifth_bits(const uint8_t *high, int i) {
    return ((words)load(high) >> i & 15) * 0x02040810 & 16 * EACH_BYTE;
}

INLINE words trits(const uint8_t *block, int i) {
    const words bytes = word_with(AT(tq1_0, trits), trit_byte(i));
    const words even = (bytes & 255 * EACH_SHORT) * trit_shifter(i) & 255 * EACH_SHORT;
    const words odd = (bytes >> 8 & 255 * EACH_SHORT) * trit_shifter(i) & 255 * EACH_SHORT;
    return (even * 3 >> 8 & 3 * EACH_SHORT) | (odd * 3 & 0x300 * EACH_SHORT);
}

// Of step i / 4 of the block, which with a spread of 1 has elements i to i + 3.
INLINE words levels_of(tw_type type, const uint8_t *block, int i) {
    switch (type) {
    case TW_TYPE_Q4_0:
        return fields(AT(q4_0, low), i, 4, 16, 0);
    case TW_TYPE_Q4_1:
        return fields(AT(q4_1, low), i, 4, 16, 0);
    case TW_TYPE_Q5_0:
        return fields(AT(q5_0, low), i, 4, 16, 0) | fifth_bits(AT(q5_0, high), i);
    case TW_TYPE_Q5_1:
        return fields(AT(q5_1, low), i, 4, 16, 0) | fifth_bits(AT(q5_1, high), i);
    case TW_TYPE_Q8_0:
        return wide_levels((words)load(AT(q8_0, levels) + i * LANES));
    case TW_TYPE_IQ4_NL:
        return shuffle(wide_levels(repeated(IQ4_LEVELS)), fields(AT(iq4_nl, low), i, 4, 16, 0));
    case TW_TYPE_MXFP4:
        return shuffle(raised_by_16(repeated(TWICE_E2M1)), fields(AT(mxfp4, low), i, 4, 16, 0));
    case TW_TYPE_NVFP4:
        return shuffle(raised_by_16(repeated(TWICE_E2M1)), fields(AT(nvfp4, low), i, 4, 8, 0));
    case TW_TYPE_Q1_0:
        return moved(as_nibbles(two_bytes(word_with(AT(q1_0, low), i / 8), i / 16 % 2 * 2)), i % 16 / 4, 1) &
               2 * EACH_BYTE;
    case TW_TYPE_Q2_0:
        return fields(AT(q2_0, low), i, 2, 4, 0);
    case TW_TYPE_TQ1_0:
        return trits(block, i);
    case TW_TYPE_TQ2_0:
        return fields(AT(tq2_0, low), i, 2, 32, 0);
    case TW_TYPE_IQ1_S:
    case TW_TYPE_IQ1_M:
        return iq1_levels(type, block, i);
    case TW_TYPE_IQ2_XXS:
    case TW_TYPE_IQ2_XS:
    case TW_TYPE_IQ2_S:
        return iq2_levels(type, block, i);
    case TW_TYPE_IQ3_XXS:
    case TW_TYPE_IQ3_S:
        return iq3_levels(type, block, i);
    case TW_TYPE_Q2_K:
        return fields(AT(q2_k, low), i, 2, 32, 0);
    case TW_TYPE_Q3_K:
        return fields(AT(q3_k, low), i, 2, 32, 0) | fields(AT(q3_k, high), i, 1, 32, 2);
    case TW_TYPE_Q4_K:
        return fields(AT(q4_k, low), i, 4, 32, 0);
    case TW_TYPE_Q5_K:
        return fields(AT(q5_k, low), i, 4, 32, 0) | fields(AT(q5_k, high), i, 1, 32, 4);
    case TW_TYPE_Q6_K:
        return fields(AT(q6_k, low), i, 4, 64, 0) | fields(AT(q6_k, high), i, 2, 32, 4);
    default:
        return shuffle(wide_levels(repeated(IQ4_LEVELS)), fields(AT(iq4_xs, low), i, 4, 16, 0));
    }
}

INLINE floats six_bits(const uint8_t *block, int which, int group) {
    const uint8_t *groups = AT(k_header, groups);
    const int shared = 4 * which + group % 4;
    return to_floats(group < 4 ? bits_of(groups, shared, 0, 6)
                               : bits_of(groups, 4 + group, 4 * which, 4) | bits_of(groups, shared, 6, 2) << 4);
}

INLINE floats scale_of(tw_type type, const uint8_t *block, int group) {
    switch (type) {
    case TW_TYPE_MXFP4: {
        const words exponents = (words)from_signed_bytes(AT(mxfp4, exponent)) & 255;
        return choose(exponents < 2, (floats)((exponents + 1) << 21), (floats)((exponents - 1) << 23));
    }
    case TW_TYPE_Q2_K:
        return from_halves(AT(q2_k, scale)) * to_floats(bits_of(AT(q2_k, groups), group, 0, 4));
    case TW_TYPE_Q3_K: {
        const ints low = bits_of(AT(q3_k, groups_low), group % 8, group / 8 * 4, 4);
        const ints high = bits_of(AT(q3_k, groups_high), group % 4, group / 4 * 2, 2);
        return from_halves(AT(q3_k, scale)) * to_floats((low | high << 4) - 32);
    }
    case TW_TYPE_Q4_K:
    case TW_TYPE_Q5_K:
        return from_halves(AT(k_header, scale)) * six_bits(block, 0, group);
    case TW_TYPE_Q6_K: {
        const words four = (words)load(AT(q6_k, groups) + group / 4 * 4 * LANES);
        return from_halves(AT(q6_k, scale)) * to_floats((ints)(four << (24 - group % 4 * 8)) >> 24);
    }
    case TW_TYPE_IQ4_XS: {
        const ints high = (ints)(from_shorts(AT(iq4_xs, groups_high)) >> 2 * group & 3);
        const ints low = bits_of(AT(iq4_xs, groups_low), group / 2, group % 2 * 4, 4);
        return from_halves(AT(iq4_xs, scale)) * to_floats((low | high << 4) - 32);
    }
    case TW_TYPE_NVFP4: {
        const ints bits = bits_of(AT(nvfp4, scales), group, 0, 8);
        return choose(bits == 127, splat(0), from_e4m3(bits) / 2);
    }
    case TW_TYPE_TQ1_0:
        return from_halves(AT(tq1_0, scale));
    case TW_TYPE_TQ2_0:
        return from_halves(AT(tq2_0, scale));
    case TW_TYPE_IQ1_S:
    case TW_TYPE_IQ1_M:
    case TW_TYPE_IQ2_XXS:
    case TW_TYPE_IQ2_XS:
    case TW_TYPE_IQ2_S:
    case TW_TYPE_IQ3_XXS:
    case TW_TYPE_IQ3_S:
        return codebook_scale(type, block, group);
    default:
        return from_halves(block);
    }
}

// Before the centre is made up for.
INLINE floats offset_of(tw_type type, const uint8_t *block, int group) {
    switch (type) {
    case TW_TYPE_Q2_K:
        return -from_halves(AT(q2_k, offset_scale)) * to_floats(bits_of(AT(q2_k, groups), group, 4, 4));
    case TW_TYPE_Q4_K:
    case TW_TYPE_Q5_K:
        return -from_halves(AT(k_header, offset_scale)) * six_bits(block, 1, group);
    default:
        return from_halves(AT(q4_1, least));
    }
}
