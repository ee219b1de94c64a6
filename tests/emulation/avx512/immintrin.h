// The few AVX-512 intrinsics that backends/cpu/vector/avx512.c uses, lane by lane, for a CPU that has only AVX2.
#pragma once

#include_next <immintrin.h>
#include <stdint.h>

#include "core/half.h"

#define EMULATED static __attribute__((noinline, unused))

typedef union {
    __m512 floats;
    __m512i whole;
    __m256 low_floats[2];
    __m256i low;
    __m128i lowest;
    float f[16];
    int32_t i[16];
    uint16_t h[32];
    int8_t s[64];
    uint8_t u[64];
} lanes_512;

// Sets `member` of the result, for each `n` below `count`, and returns the result's `view`.
#define BY_LANE(view, member, count, value)                                                                            \
    lanes_512 result;                                                                                                  \
    for (int n = 0; n < (count); n++) {                                                                                \
        result.member[n] = (value);                                                                                    \
    }                                                                                                                  \
    return result.view

// clang-format off
#define SEEN(view, value) ((lanes_512){.view = (value)})
EMULATED __m512 emulated_fmadd(__m512 a, __m512 b, __m512 c) { BY_LANE(floats, f, 16, fmaf(a[n], b[n], c[n])); }
EMULATED __m512 emulated_max(__m512 a, __m512 b) { BY_LANE(floats, f, 16, a[n] > b[n] ? a[n] : b[n]); }
EMULATED __m512 emulated_min(__m512 a, __m512 b) { BY_LANE(floats, f, 16, a[n] < b[n] ? a[n] : b[n]); }
EMULATED __m512 emulated_from_halves(__m256i a) { BY_LANE(floats, f, 16, tw_half_to_float(SEEN(low, a).h[n])); }
EMULATED __m256i emulated_to_halves(__m512 a) { BY_LANE(low, h, 16, tw_float_to_half(a[n])); }
EMULATED __m512i emulated_from_shorts(__m256i a) { BY_LANE(whole, i, 16, SEEN(low, a).h[n]); }
EMULATED __m512i emulated_from_bytes(__m128i a) { BY_LANE(whole, i, 16, SEEN(lowest, a).s[n]); }
EMULATED __m128i emulated_to_bytes(__m512i a) { BY_LANE(lowest, s, 16, (int8_t)SEEN(whole, a).i[n]); }
EMULATED __m512i emulated_set(int32_t a) { BY_LANE(whole, i, 16, a); }
EMULATED __m512i emulated_repeat(__m128i a) { BY_LANE(whole, i, 16, SEEN(lowest, a).i[n % 4]); }
// clang-format on

EMULATED __m512 emulated_permute(__m512 a, __m512i picks, __m512 b) {
    const lanes_512 from = {.whole = picks};
    BY_LANE(floats, f, 16, (from.i[n] & 16 ? b : a)[from.i[n] & 15]);
}

EMULATED __m512i emulated_shuffle(__m512i table, __m512i picks) {
    const lanes_512 bytes = {.whole = table}, from = {.whole = picks};
    BY_LANE(whole, u, 64, from.u[n] & 128 ? 0 : bytes.u[n / 16 * 16 + from.u[n] % 16]);
}

EMULATED __m512i emulated_permute_shorts(__m512i a, __m512i picks, __m512i b) {
    const lanes_512 tables[] = {{.whole = a}, {.whole = b}}, from = {.whole = picks};
    BY_LANE(whole, h, 32, tables[from.h[n] >> 5 & 1].h[from.h[n] & 31]);
}

// A mask is the vector whose shorts it tests.
EMULATED __m512i emulated_blend(__m512i mask, __m512i a, __m512i b) {
    const lanes_512 choices[] = {{.whole = a}, {.whole = b}}, from = {.whole = mask};
    BY_LANE(whole, h, 32, choices[from.h[n] != 0].h[n]);
}

EMULATED __m512i emulated_dot(__m512i sums, __m512i a, __m512i b) {
    lanes_512 result = {.whole = sums}, first = {.whole = a}, second = {.whole = b};
    for (int n = 0; n < 64; n++) {
        result.i[n / 4] += first.u[n] * second.s[n];
    }
    return result.whole;
}

EMULATED float emulated_largest(__m512 a) {
    float largest = a[0];
    for (int n = 1; n < 16; n++) {
        largest = fmaxf(largest, a[n]);
    }
    return largest;
}

#undef _mm512_extractf32x8_ps
#undef _mm512_mask_blend_epi16
#undef _mm512_maskz_cvtps_ph
#define _mm512_fmadd_ps emulated_fmadd
#define _mm512_max_ps emulated_max
#define _mm512_min_ps emulated_min
#define _mm512_reduce_max_ps emulated_largest
#define _mm512_castps512_ps256(a) SEEN(floats, a).low_floats[0]
#define _mm512_extractf32x8_ps(a, half) SEEN(floats, a).low_floats[half]
#define _mm512_permutex2var_ps emulated_permute
#define _mm512_permutex2var_epi16 emulated_permute_shorts
#define _mm512_test_epi16_mask(a, b) ((a) & (b))
#define _mm512_mask_blend_epi16 emulated_blend
#define _mm512_loadu_si512(at) (*(const __m512i_u *)(at))
#define _mm512_cvtph_ps emulated_from_halves
#define _mm512_maskz_cvtps_ph(all, a, rounding) emulated_to_halves(a)
#define _mm512_cvtepu16_epi32 emulated_from_shorts
#define _mm512_cvtepi8_epi32 emulated_from_bytes
#define _mm512_cvtepi32_epi8 emulated_to_bytes
#define _mm512_shuffle_epi8 emulated_shuffle
#define _mm512_broadcast_i32x4 emulated_repeat
#define _mm512_set1_epi32 emulated_set
#define _mm512_dpbusd_epi32 emulated_dot

// Unrolled, the kernels would take minutes to compile this way.
#define UNROLLED
