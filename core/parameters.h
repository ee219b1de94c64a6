// The indices and values of parameters, where both the rules and the kernels need them.
#pragma once

#include "core/base.h"

// The coarsest format that a kernel may use for a sum or for a source.
typedef enum {
    TW_PRECISION_ANY = 0,
    TW_PRECISION_F32 = 10,
    TW_PRECISION_BF16 = 15,
    TW_PRECISION_F16 = 20,
    TW_PRECISION_Q8 = 30,
    TW_PRECISION_Q4 = 40
} tw_precision;

// In MUL_MAT_ID this id gives a row of zeros, and in ADD_ID it adds nothing. Other negative ids are errors.
#define TW_SKIPPED_ID (-1)

// The parameters of MUL_MAT and MUL_MAT_ID.
enum {
    TW_MATMUL_PRECISION = 0, // of its sums
    TW_MATMUL_HINT = 1,
    TW_MATMUL_INPUT_PRECISION = 3 // of the second source
};

// Whether a precision rules out rounding to `format`.
static inline bool tw_is_finer_than(int32_t precision, tw_precision format) {
    return precision != TW_PRECISION_ANY && precision < (int32_t)format;
}

// Two parameters of FLASH_ATTN_EXT, and one of its sources.
enum {
    TW_ATTENTION_PRECISION = 3,
    TW_ATTENTION_MOST_KEYS = 4, // a hint: no row of the mask admits more keys
    TW_ATTENTION_KV_ROWS = 5
};

// The parameters of ROPE.
enum {
    TW_ROPE_DIMS = 1,
    TW_ROPE_MODE = 2,
    TW_ROPE_EXACT_BOUNDS = 3,
    TW_ROPE_CONTEXT = 4,
    TW_ROPE_BASE, // this one and the next five are floats
    TW_ROPE_COMPRESSION,
    TW_ROPE_BLEND,
    TW_ROPE_MAGNITUDE,
    TW_ROPE_FAST_TURNS,
    TW_ROPE_SLOW_TURNS,
    TW_ROPE_SECTIONS, // one for each axis
    TW_ROPE_OFFSET = 15
};

// Its modes.
enum {
    TW_ROPE_ADJACENT = 0,
    TW_ROPE_HALVES = 2,
    TW_ROPE_IN_SECTIONS = 8,
    TW_ROPE_VISION = 24,
    TW_ROPE_INTERLEAVED = 40
};

#define TW_ROPE_AXES 4 // the positions that a token has in the modes with sections

// The kind of triangle that TRI keeps, as bits.
enum {
    TW_TRIANGLE_STRICT = 1, // without the diagonal
    TW_TRIANGLE_LOWER = 2
};

#define TW_BITS_OF_ONE 0x3f800000 // as a float; see DSV4_HC_PRE in ops.def

enum {
    TW_POOL_MAX,
    TW_POOL_AVERAGE
};

enum {
    TW_SCALE_NEAREST,
    TW_SCALE_BILINEAR,
    TW_SCALE_BICUBIC,
    TW_SCALE_ALIGN_CORNERS = 1 << 8,
    TW_SCALE_ANTIALIAS = 1 << 9
};
