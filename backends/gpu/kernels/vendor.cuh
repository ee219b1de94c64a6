// All that kernels need to know about CUDA and HIP.
#pragma once

#include <stdint.h>

#ifdef TW_HIP
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#else
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <mma.h>
#endif

#define FN __device__ __forceinline__

namespace vendor {

#ifdef TW_HIP

#if defined(__GFX9__) || (defined(__AMDGCN_WAVEFRONT_SIZE) && __AMDGCN_WAVEFRONT_SIZE == 64)
#define TW_LANES 64u
#else
#define TW_LANES 32u
#endif
#define TW_IN_PLACE
#define TW_BOUNDS(threads) __launch_bounds__(threads)

template <typename T> FN auto global(uint64_t address) {
    return (__attribute__((address_space(1))) T *)address;
}

typedef uint32_t four_words __attribute__((ext_vector_type(4)));

FN float shuffle_xor(float value, uint32_t mask) {
    return __shfl_xor(value, (int)mask);
}

FN uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t choices) {
    return __builtin_amdgcn_perm(high, low, choices);
}

FN int add_byte_dot(int sum, int a, int b) {
#if defined(__GFX11__) || defined(__GFX12__)
    return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
#elif defined(__gfx900__) || defined(__gfx90c__) || defined(__gfx1010__)
    for (int shift = 0; shift < 32; shift += 8) {
        sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
    }
    return sum;
#else
    return __builtin_amdgcn_sdot4(a, b, sum, false);
#endif
}

#else

#ifndef TW_LANES
#define TW_LANES 32u
#endif
#define TW_WITH_MATRICES
#define TW_BOUNDS(threads) __launch_bounds__(threads, 2) // without the 2, it spills to fit more blocks
#define TW_IN_PLACE __grid_constant__ // or a reference to the arguments would copy them to each thread's stack

template <typename T> FN T *global(uint64_t address) {
    T *pointer = (T *)address;
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

typedef uint4 four_words;

FN float shuffle_xor(float value, uint32_t mask) {
    return __shfl_xor_sync(~0u, value, (int)mask);
}

// The instruction takes its choices in nibbles.
FN uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t choices) {
    return __byte_perm(low, high, __byte_perm(choices | choices >> 4, 0, 0x20));
}

FN int add_byte_dot(int sum, int a, int b) {
    return __dp4a(a, b, sum);
}

namespace wmma = nvcuda::wmma;

#define RightFragment vendor::wmma::fragment<vendor::wmma::matrix_a, 16, 16, 16, __half, vendor::wmma::row_major>
#define LeftFragment vendor::wmma::fragment<vendor::wmma::matrix_b, 16, 16, 16, __half, vendor::wmma::col_major>
#define SumFragment vendor::wmma::fragment<vendor::wmma::accumulator, 16, 16, 16, float>
#define CLEAR_FRAGMENT(sums) vendor::wmma::fill_fragment(sums, 0.0f)
#define ADD_PRODUCT(sums, right, left) vendor::wmma::mma_sync(sums, right, left, sums)
#define LOAD_RIGHT(into, array, at, stride) vendor::wmma::load_matrix_sync(into, (const __half *)&array[at], 4 * stride)
#define LOAD_LEFT LOAD_RIGHT
#define STORE_SUMS(sums, array, at, stride) vendor::wmma::store_matrix_sync(&array[at], sums, stride, vendor::wmma::mem_row_major)

#endif

} // namespace vendor
