#include <immintrin.h>

#define LANES 8
#define TILE 4
#define HAS_NARROW_SUMS true
#define HAS_SIGNED_LEVELS false

#include "backends/cpu/vector/vector.h"

INLINE floats fused(floats a, floats b, floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE floats larger(floats a, floats b) {
    return _mm256_max_ps(a, b);
}

INLINE floats smaller(floats a, floats b) {
    return _mm256_min_ps(a, b);
}

INLINE float largest_of(floats values) {
    const __m128 four = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    const __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

INLINE void sum_four(const floats values[4], float sums[4]) {
    const floats first = _mm256_unpacklo_ps(values[0], values[1]) + _mm256_unpackhi_ps(values[0], values[1]);
    const floats second = _mm256_unpacklo_ps(values[2], values[3]) + _mm256_unpackhi_ps(values[2], values[3]);
    const floats both = _mm256_shuffle_ps(first, second, 0x44) + _mm256_shuffle_ps(first, second, 0xee);
    _mm_storeu_ps(sums, _mm256_castps256_ps128(both) + _mm256_extractf128_ps(both, 1));
}

INLINE void transpose(floats square[LANES]) {
    floats pairs[LANES], fours[LANES];
    UNROLLED for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(square[i], square[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(square[i], square[i + 1]);
    }
    UNROLLED for (int i = 0; i < LANES; i += 2) {
        const int from = i / 4 * 4 + i % 4 / 2;
        fours[i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
        fours[i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xee);
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        square[i] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
        square[i + 4] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
    }
}

INLINE floats from_halves(const void *halves) {
    return _mm256_cvtph_ps(_mm_loadu_si128(halves));
}

INLINE words from_shorts(const void *shorts) {
    return (words)_mm256_cvtepu16_epi32(_mm_loadu_si128(shorts));
}

INLINE ints from_signed_bytes(const void *bytes) {
    return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes));
}

INLINE void to_halves(void *halves, floats values) {
    _mm_storeu_si128(halves, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void to_signed_bytes(void *bytes, ints values) {
    const __m128i shorts =
        _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values), _mm256_extracti128_si256((__m256i)values, 1));
    _mm_storel_epi64(bytes, _mm_packs_epi16(shorts, shorts));
}

INLINE words repeated(const int8_t table[16]) {
    return (words)_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
}

INLINE words shuffle(words table, words choices) {
    return (words)_mm256_shuffle_epi8((__m256i)table, (__m256i)choices);
}

INLINE words look_up_pairs(const uint16_t *table, int size, words indices) {
    const uint32_t last = (uint32_t)size - 1;
    const __m256i low = _mm256_i32gather_epi32((const int *)table, (__m256i)(indices & last), 2);
    const words high = (words)_mm256_i32gather_epi32((const int *)table, (__m256i)(indices >> 16 & last), 2);
    return (words)_mm256_blend_epi16(low, (__m256i)(high << 16), 0xaa);
}

INLINE ints dot(ints sums, words levels, const int8_t *inputs, int step) {
    const __m256i four = (__m256i)_mm256_broadcast_ss((const float *)inputs + step);
    sums = (ints)_mm256_add_epi16((__m256i)sums, _mm256_maddubs_epi16((__m256i)levels, four));
    __asm__("" : "+x"(sums)); // or the compiler puts off the additions, and runs out of registers
    return sums;
}

INLINE ints widen_sums(ints sums) {
    return (ints)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}

#include "backends/cpu/vector/kernels.h"

const tw_tuning tw_avx2 = {"AVX2", LANES, assign};
