// Sets of numbers, as a bit for each.
#pragma once

#include "core/base.h"

static inline size_t tw_bit_words(uint64_t count) {
    return (count + 63) / 64;
}

static inline bool tw_bit(const uint64_t *bits, uint64_t at) {
    return bits[at / 64] >> at % 64 & 1;
}

static inline void tw_bits_set(uint64_t *bits, uint64_t from, uint64_t to, bool value) {
    while (from < to) {
        const uint64_t count = TW_MIN(to - from, 64 - from % 64), mask = UINT64_MAX >> (64 - count) << from % 64;
        bits[from / 64] = value ? bits[from / 64] | mask : bits[from / 64] & ~mask;
        from += count;
    }
}

// The first in [from, to) that has the value; or `to`.
static inline uint64_t tw_bits_find(const uint64_t *bits, uint64_t from, uint64_t to, bool value) {
    for (; from < to; from = (from / 64 + 1) * 64) {
        const uint64_t word = (value ? bits[from / 64] : ~bits[from / 64]) >> from % 64;
        if (word) {
            return TW_MIN(from + (uint64_t)__builtin_ctzll(word), to);
        }
    }
    return to;
}
