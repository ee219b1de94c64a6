// Arithmetic, and moving the elements of rows in and out of vectors.
#pragma once

#include "backends/cpu/blocks.h"

#define CACHE_LINE 64

// A strip is as many rows of weights as a tile's registers take: one row to a lane, in PANELS vectors.
#define PANELS 2
#define STRIP (PANELS * LANES)

typedef struct {
    floats panels[PANELS];
} column;

INLINE int64_t divide_up(int64_t count, int64_t size) {
    return (count + size - 1) / size;
}

INLINE floats splat(float value) {
    return value - (floats){0};
}

INLINE floats load(const void *from) {
    floats values;
    memcpy(&values, from, sizeof values);
    return values;
}

INLINE void store(void *to, floats values) {
    memcpy(to, &values, sizeof values);
}

INLINE floats to_floats(ints values) {
    return __builtin_convertvector(values, floats);
}

INLINE floats choose(ints condition, floats yes, floats no) {
    return (floats)((condition & (ints)yes) | (~condition & (ints)no));
}

INLINE ints lane_numbers(void) {
    static const int32_t NUMBERS[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (ints)load(NUMBERS);
}

// Lanes from `count` on become `filler`.
INLINE floats first_lanes(floats values, int64_t count, float filler) {
    return count >= LANES ? values : choose(lane_numbers() < (int32_t)count, values, splat(filler));
}

INLINE float sum_of(floats values) {
    float sums[4];
    sum_four((floats[4]){values}, sums);
    return sums[0];
}

// Adding it leaves a float's nearest integer in its lowest bits.
#define ROUNDER 0x1.8p23f

// e^x = 2^n * e^rest, the latter by its series. Exactly 0 below -88, and infinite from 88.4.
INLINE floats exponential(floats x) {
    x = smaller(splat(89), larger(splat(-88), x));
    const floats shifted = fused(x, splat((float)M_LOG2E), splat(ROUNDER + 127)), n = shifted - (ROUNDER + 127);
    const floats rest = fused(n, splat(-1.42860677e-6f), fused(n, splat(-0.693145752f), x));
    floats series = splat(1.0f / 720);
    static const float TERMS[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 1.0f / 2, 1, 1};
    UNROLLED for (size_t i = 0; i < TW_COUNT(TERMS); i++) {
        series = fused(series, rest, splat(TERMS[i]));
    }
    return series * (floats)((words)shifted << 23);
}

INLINE floats sigmoid(floats x) {
    return 1 / (1 + exponential(-x));
}

// ---- Rows

INLINE size_t float_size(tw_type type) {
    return type == TW_TYPE_F32 ? sizeof(float) : type == TW_TYPE_F8_E4M3 ? 1 : sizeof(uint16_t);
}

// Each lane is such a byte, with its sign extended.
INLINE floats from_e4m3(ints bytes) {
    const ints bits = bytes & 127;
    const floats magnitude = choose(bits < 8, to_floats(bits) / 512, (floats)((bits + (120 << 3)) << 20));
    return (floats)((ints)magnitude | (bits == 127) | (bytes & INT32_MIN));
}

// For the four types of float.
INLINE floats load_as(tw_type type, const uint8_t *row, int64_t i) {
    const uint8_t *at = row + (size_t)i * float_size(type);
    return type == TW_TYPE_F32    ? load(at)
           : type == TW_TYPE_F16  ? from_halves(at)
           : type == TW_TYPE_BF16 ? (floats)(from_shorts(at) << 16)
                                  : from_e4m3(from_signed_bytes(at));
}

static floats get_slowly(tw_row row, int64_t i, int64_t count) {
    if (count == LANES && row.type == TW_TYPE_F8_E4M3 && row.stride == 1) {
        return load_as(TW_TYPE_F8_E4M3, row.data, i);
    }
    float room[TW_SPAN_LENGTH];
    floats values = {0};
    memcpy(&values, tw_load(row, i, count, room), (size_t)count * sizeof(float));
    return values;
}

// A vector from element `i` on, with zeros from `end` on. Any type and stride will do.
INLINE floats get(tw_row row, int64_t i, int64_t end) {
    if (i + LANES <= end && row.type == TW_TYPE_F32 && row.stride == sizeof(float)) {
        return load_as(TW_TYPE_F32, row.data, i);
    }
    if (i + LANES <= end && row.type == TW_TYPE_F16 && row.stride == sizeof(uint16_t)) {
        return load_as(TW_TYPE_F16, row.data, i);
    }
    if (i + LANES <= end && row.type == TW_TYPE_BF16 && row.stride == sizeof(uint16_t)) {
        return load_as(TW_TYPE_BF16, row.data, i);
    }
    return get_slowly(row, i, TW_MIN(LANES, end - i));
}

static void put_slowly(tw_row row, int64_t i, int64_t count, floats values) {
    for (int64_t lane = 0; lane < count; lane++) {
        tw_set(row, i + lane, values[lane]);
    }
}

// For types that are not quantized.
INLINE void put(tw_row row, int64_t i, int64_t end, floats values) {
    if (i + LANES <= end && row.type == TW_TYPE_F32 && row.stride == sizeof(float)) {
        store(tw_block_at(row, i), values);
    } else if (i + LANES <= end && row.type == TW_TYPE_F16 && row.stride == sizeof(uint16_t)) {
        to_halves(tw_block_at(row, i), values);
    } else {
        put_slowly(row, i, TW_MIN(LANES, end - i), values);
    }
}

static floats get_wrapping(tw_row row, int64_t width, int64_t i) {
    floats values = splat(tw_get(row, i % width));
    for (int lane = 1; lane < LANES && width > 1; lane++) {
        values[lane] = tw_get(row, (i + lane) % width);
    }
    return values;
}

// As if copies of the row lay end to end.
INLINE floats get_tiled(tw_row row, int64_t width, int64_t i) {
    return i + LANES <= width ? get(row, i, width) : get_wrapping(row, width, i);
}

INLINE void emit(const tw_epilogue *epilogue, int64_t i, int64_t end, floats values) {
    for (size_t at = 0; at < epilogue->term_count; at++) {
        const floats term = get_tiled(epilogue->terms[at].row, epilogue->terms[at].width, i);
        values = epilogue->terms[at].multiplies ? values * term : values + term;
    }
    put(epilogue->result, i, end, values);
}

// The two formats that caches usually have are worth vectors.
static void decode_blocks(float *to, tw_row row, int64_t count) {
    const int64_t size = tw_known_type(row.type)->block_elements;
    for (int64_t index = 0; index * size < count; index++, to += size) {
        const void *block = tw_block_at(row, index);
        if (row.type != TW_TYPE_Q8_0 && row.type != TW_TYPE_Q4_0) {
            tw_codecs[row.type].decode(block, to);
            continue;
        }
        const floats scale = splat(tw_half_to_float(*(const uint16_t *)block));
        UNROLLED for (int i = 0; i < SMALL; i += LANES) {
            const ints levels = row.type == TW_TYPE_Q8_0
                                    ? from_signed_bytes(&((const q8_0 *)block)->levels[i])
                                    : (from_signed_bytes(&((const q4_0 *)block)->low[i % 16]) >> i / 16 * 4 & 15) - 8;
            store(to + i, to_floats(levels) * scale);
        }
    }
}

// A whole row, rounded up to whole vectors.
INLINE void copy_as_floats(float *to, tw_row row, int64_t count) {
    if (row.type != TW_TYPE_F16 && tw_codecs[row.type].decode) {
        decode_blocks(to, row, count);
        return;
    }
    for (int64_t i = 0; i < count; i += LANES) {
        store(to + i, get(row, i, count));
    }
}
