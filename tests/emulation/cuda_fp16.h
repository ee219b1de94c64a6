// CUDA's halves, emulated.
#pragma once

#include "core/half.h"

typedef uint16_t __half;

#define __half2float tw_half_to_float
#define __float2half_rn tw_float_to_half
#define __ushort_as_half(bits) (bits)
#define __half_as_ushort(half) (half)
