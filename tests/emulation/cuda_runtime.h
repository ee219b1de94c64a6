// What CUDA gives a kernel, emulated.
#pragma once

#include <math.h>
#include <string.h>

#include "tests/emulation/emulation.h"

#define __device__
#define __forceinline__ inline
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define __builtin_assume(fact)
#define __expf expf
#define __sinf sinf
#define __cosf cosf
#define __popc(bits) __builtin_popcount(bits)
#define __clz(bits) __builtin_clz((unsigned)(bits))
#define __syncthreads tw_emulation_barrier
#define blockIdx tw_emulated_block
#define threadIdx tw_emulated_thread

#define TW_LANES tw_emulation.lanes

// Aligned as on a GPU, where a load that is not would fail the kernel.
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

inline float __shfl_xor_sync(unsigned, float value, int mask) {
    return tw_emulation_shuffle(value, (unsigned)mask);
}

inline uint32_t __float_as_uint(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

inline float __uint_as_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
    return (uint32_t)(((uint64_t)high << 32 | low) >> shift % 32);
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t choices) {
    uint32_t picked = 0;
    for (unsigned i = 0; i < 4; i++) {
        picked |= (uint32_t)(((uint64_t)high << 32 | low) >> 8 * (choices >> 4 * i & 7) & 0xff) << 8 * i;
    }
    return picked;
}

inline int __dp4a(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8) {
        sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
    }
    return sum;
}

inline uint32_t atomicAdd(uint32_t *place, uint32_t value) {
    *place += value;
    return *place - value;
}
