#include <immintrin.h>

#define LANES 16
#define TILE 6
#define HAS_NARROW_SUMS false
#define HAS_SIGNED_LEVELS false

#include "backends/cpu/vector/vector.h"

INLINE floats fused(floats a, floats b, floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE floats larger(floats a, floats b) {
    return _mm512_max_ps(a, b);
}

INLINE floats smaller(floats a, floats b) {
    return _mm512_min_ps(a, b);
}

INLINE float largest_of(floats values) {
    return _mm512_reduce_max_ps(values);
}

INLINE void sum_four(const floats values[4], float sums[4]) {
    __m256 halves[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        halves[i] = _mm512_castps512_ps256(values[i]) + _mm512_extractf32x8_ps(values[i], 1);
    }
    const __m256 both = _mm256_hadd_ps(_mm256_hadd_ps(halves[0], halves[1]), _mm256_hadd_ps(halves[2], halves[3]));
    _mm_storeu_ps(sums, _mm256_castps256_ps128(both) + _mm256_extractf128_ps(both, 1));
}

// Four perfect shuffles.
INLINE void transpose(floats square[LANES]) {
    const ints low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23}, high = low + 8;
    UNROLLED for (int round = 0; round < 4; round++) {
        floats zipped[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = _mm512_permutex2var_ps(square[i], (__m512i)low, square[i + LANES / 2]);
            zipped[2 * i + 1] = _mm512_permutex2var_ps(square[i], (__m512i)high, square[i + LANES / 2]);
        }
        UNROLLED for (int i = 0; i < LANES; i++) {
            square[i] = zipped[i];
        }
    }
}

INLINE floats from_halves(const void *halves) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(halves));
}

INLINE words from_shorts(const void *shorts) {
    return (words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(shorts));
}

INLINE ints from_signed_bytes(const void *bytes) {
    return (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(bytes));
}

INLINE void to_halves(void *halves, floats values) {
    _mm256_storeu_si256(halves, _mm512_maskz_cvtps_ph(UINT16_MAX, values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void to_signed_bytes(void *bytes, ints values) {
    _mm_storeu_si128(bytes, _mm512_cvtepi32_epi8((__m512i)values));
}

INLINE words repeated(const int8_t table[16]) {
    return (words)_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));
}

INLINE words shuffle(words table, words choices) {
    return (words)_mm512_shuffle_epi8((__m512i)table, (__m512i)choices);
}

// Gathers are slow. A permutation chooses among 64 entries, and the higher bits then choose among its results.
INLINE words look_up_pairs(const uint16_t *table, int size, words indices) {
    __m512i pending[6];                       // by how many results each has been chosen from, as a power of two
    __asm__("" : "+r"(table) : "X"(indices)); // or the compiler keeps the table for the next time, on the stack
    UNROLLED for (int run = 0; run < size / 64; run++, table += 64) {
        __m512i found =
            _mm512_permutex2var_epi16(_mm512_loadu_si512(table), (__m512i)indices, _mm512_loadu_si512(table + 32));
        UNROLLED for (int level = 0; level < __builtin_ctz(~(unsigned)run); level++) {
            const __m512i bit = _mm512_set1_epi32(0x00400040 << level);
            found = _mm512_mask_blend_epi16(_mm512_test_epi16_mask((__m512i)indices, bit), pending[level], found);
        }
        pending[__builtin_ctz(~(unsigned)run)] = found;
    }
    return (words)pending[__builtin_ctz((unsigned)size / 64)];
}

INLINE ints dot(ints sums, words levels, const int8_t *inputs, int step) {
    const __m512i four = _mm512_set1_epi32(((const int32_t *)inputs)[step]);
    return (ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)levels, four);
}

INLINE ints widen_sums(ints sums) {
    return sums;
}

#include "backends/cpu/vector/kernels.h"

const tw_tuning tw_avx512 = {"AVX-512 with VNNI", LANES, assign};
