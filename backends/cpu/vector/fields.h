// Reads the fields of a panel's block, in which each lane has the same field of its own row.
#pragma once

#include "backends/cpu/vector/lanes.h"

#define EACH_BYTE 0x01010101u
#define WIDE 128 // the centre of levels that take a whole byte

#define AT(layout, member) (block + offsetof(layout, member) * LANES)

// The word that holds a byte of a member.
INLINE words word_with(const uint8_t *bytes, int byte) {
    return (words)load(bytes + byte / 4 * 4 * LANES);
}

// Shifts so that bit `from` lands on bit `to`.
INLINE words moved(words values, int from, int to) {
    return from >= to ? values >> (from - to) : values << (to - from);
}

// As `field` in blocks.h, for elements i to i + 3; they land `up` bits above the lowest of their bytes.
INLINE words fields(const uint8_t *bytes, int i, int bits, int span, int up) {
    const int per_span = span * 8 / bits;
    return moved(word_with(bytes, i / per_span * span + i % span), i % per_span / span * bits, up) &
           (((1u << bits) - 1) << up) * EACH_BYTE;
}

// `bits` bits, from bit `shift` of a byte on.
INLINE ints bits_of(const uint8_t *bytes, int byte, int shift, int bits) {
    return (ints)(word_with(bytes, byte) >> (byte % 4 * 8 + shift) & ((1u << bits) - 1));
}

// Each byte of `choices` names a byte of the same word, or is 0x80 for a zero.
INLINE words pick_bytes(words values, uint32_t choices) {
    return shuffle(values, choices + (words)(lane_numbers() & 3) * 4 * EACH_BYTE);
}

// These two turn signed bytes into levels, with a centre of WIDE or of 16.
INLINE words wide_levels(words values) {
    return HAS_SIGNED_LEVELS ? values : values ^ WIDE * EACH_BYTE;
}

INLINE words raised_by_16(words values) {
    return (values & 31 * EACH_BYTE) ^ 16 * EACH_BYTE;
}
