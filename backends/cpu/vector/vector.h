// What the kernels in this folder are written in. A file for each instruction set defines LANES, includes this, defines
// the functions that are declared here, and then includes kernels.h.
#pragma once

#include "backends/cpu/tuning.h"

#define INLINE static inline __attribute__((always_inline))
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNROLLED // the sanitizers' checks get in the way
#elif !defined(UNROLLED)
#define UNROLLED _Pragma("GCC unroll 32")
#endif

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));

// a * b + c
INLINE floats fused(floats a, floats b, floats c);

// Not a number if `b` is not.
INLINE floats larger(floats a, floats b);
INLINE floats smaller(floats a, floats b);

// Across lanes. The second writes the sum of each of four vectors.
INLINE float largest_of(floats values);
INLINE void sum_four(const floats values[4], float sums[4]);

// Lane j of vector i trades places with lane i of vector j.
INLINE void transpose(floats square[LANES]);

// LANES narrow values, at any address.
INLINE floats from_halves(const void *halves);
INLINE words from_shorts(const void *shorts);
INLINE ints from_signed_bytes(const void *bytes);
INLINE void to_halves(void *halves, floats values);
INLINE void to_signed_bytes(void *bytes, ints values);

// The table in every 16 bytes of a vector.
INLINE words repeated(const int8_t table[16]);

// Each byte of `choices` names one of the 16 bytes that lie with it in `table`, or has its top bit set for a zero.
INLINE words shuffle(words table, words choices);

// Replaces each half of each lane with that entry. `size` is a power of two from 64 on, and higher bits are ignored.
INLINE words look_up_pairs(const uint16_t *table, int size, words indices);

// Adds to each lane its four levels times the `step`th four inputs of 32. If HAS_NARROW_SUMS, a lane holds two sums of
// 16 bits, one for its first two bytes and one for the others. Levels are signed if HAS_SIGNED_LEVELS.
INLINE ints dot(ints sums, words levels, const int8_t *inputs, int step);
INLINE ints widen_sums(ints sums);
