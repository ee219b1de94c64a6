// The quantized formats again, now for a block of a panel: each lane decodes its own row, four levels at a time.
// A weight is (level - centre) * scale + offset, where the last two belong to a group of 16 or 32 weights.
#pragma once

#include "backends/cpu/vector/lanes.h"

#define EACH_BYTE 0x01010101u
#define WIDE 128 // the centre of levels that take a whole byte

typedef struct {
    tw_type type;
    size_t bytes;
    int parts; // of 32 weights, in a block
    int group;
    int centre; // such that a narrow sum over a group fits, also where the format itself has none
    bool has_offset;
} format;

// clang-format off
#define FORMATS(X)                      \
    X(Q4_0,   q4_0,   1, 32, 8,    false) \
    X(Q4_1,   q4_1,   1, 32, 0,    true)  \
    X(Q5_0,   q5_0,   1, 32, 16,   false) \
    X(Q5_1,   q5_1,   1, 32, 16,   true)  \
    X(Q8_0,   q8_0,   1, 32, WIDE, false) \
    X(IQ4_NL, iq4_nl, 1, 32, WIDE, false) \
    X(MXFP4,  mxfp4,  1, 32, 16,   false) \
    X(Q2_K,   q2_k,   8, 16, 0,    true)  \
    X(Q3_K,   q3_k,   8, 16, 4,    false) \
    X(Q4_K,   q4_k,   8, 32, 0,    true)  \
    X(Q5_K,   q5_k,   8, 32, 16,   true)  \
    X(Q6_K,   q6_k,   8, 16, 32,   false) \
    X(IQ4_XS, iq4_xs, 8, 32, WIDE, false)
// clang-format on

#define AT(layout, member) (block + offsetof(layout, member) * LANES)

// As `field` in formats.c, for elements i to i + 3; they land `up` bits above the lowest of their bytes.
INLINE words fields(const uint8_t *bytes, int i, int bits, int span, int up) {
    const int per_span = span * 8 / bits, shift = i % per_span / span * bits - up;
    const words four = (words)load(bytes + (i / per_span * span + i % span) * LANES);
    return (shift >= 0 ? four >> shift : four << -shift) & (((1u << bits) - 1) << up) * EACH_BYTE;
}

// `bits` bits of one byte, from bit `shift` on.
INLINE ints bits_of(const uint8_t *bytes, int byte, int shift, int bits) {
    return (ints)((words)load(bytes + byte / 4 * 4 * LANES) >> (byte % 4 * 8 + shift) & ((1u << bits) - 1));
}

// One multiplication spreads four neighbouring bits over the bytes.
INLINE words fifth_bits(const uint8_t *high, int i) {
    return ((words)load(high) >> i & 15) * 0x02040810 & 16 * EACH_BYTE;
}

INLINE words wide_levels(words values) {
    return HAS_SIGNED_LEVELS ? values : values ^ WIDE * EACH_BYTE;
}

// Of elements i to i + 3.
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
        return wide_levels(look_up(IQ4_LEVELS, fields(AT(iq4_nl, low), i, 4, 16, 0)));
    case TW_TYPE_MXFP4: // five bits of two's complement, with the sign turned, are 16 more
        return (look_up(TWICE_E2M1, fields(AT(mxfp4, low), i, 4, 16, 0)) & 31 * EACH_BYTE) ^ 16 * EACH_BYTE;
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
        return wide_levels(look_up(IQ4_LEVELS, fields(AT(iq4_xs, low), i, 4, 16, 0)));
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
