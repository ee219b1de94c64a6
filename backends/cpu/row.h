// Reads and writes the elements of a row as floats, whatever their type and stride.
#pragma once

#include "backends/cpu/formats.h"
#include "core/half.h"

#define TW_SPAN_LENGTH TW_LARGEST_BLOCK // elements that a kernel holds on its stack at a time

typedef struct {
    uint8_t *data;   // aligned for the type
    uint64_t stride; // from one block to the next
    tw_type type;
} tw_row;

// A row of F32 values that follow each other.
static inline tw_row tw_packed_row(const void *values) {
    return (tw_row){(uint8_t *)values, sizeof(float), TW_TYPE_F32};
}

static inline void *tw_block_at(tw_row row, int64_t block) {
    return row.data + (uint64_t)block * row.stride;
}

// For I32 and I64.
static inline int64_t tw_get_integer(tw_row row, int64_t i) {
    return row.type == TW_TYPE_I64 ? *(const int64_t *)tw_block_at(row, i) : *(const int32_t *)tw_block_at(row, i);
}

// These two are for types that are not quantized.
static inline float tw_get(tw_row row, int64_t i) {
    const void *at = tw_block_at(row, i);
    switch (row.type) {
    case TW_TYPE_F32:
        return *(const float *)at;
    case TW_TYPE_F16:
        return tw_half_to_float(*(const uint16_t *)at);
    case TW_TYPE_BF16:
        return tw_bfloat_to_float(*(const uint16_t *)at);
    case TW_TYPE_F8_E4M3:
        return tw_e4m3_to_float(*(const uint8_t *)at);
    case TW_TYPE_I8:
        return *(const int8_t *)at;
    case TW_TYPE_I16:
        return *(const int16_t *)at;
    default:
        return (float)tw_get_integer(row, i);
    }
}

static inline void tw_set(tw_row row, int64_t i, float value) {
    void *at = tw_block_at(row, i);
    switch (row.type) {
    case TW_TYPE_F32:
        *(float *)at = value;
        break;
    case TW_TYPE_F16:
        *(uint16_t *)at = tw_float_to_half(value);
        break;
    case TW_TYPE_BF16:
        *(uint16_t *)at = tw_float_to_bfloat(value);
        break;
    case TW_TYPE_F8_E4M3:
        *(uint8_t *)at = tw_float_to_e4m3(value);
        break;
    default: // I32, the only integer type that is ever converted to
        *(int32_t *)at = (int32_t)fmin(fmax(value, INT32_MIN), INT32_MAX);
    }
}

// Up to TW_SPAN_LENGTH elements from `start` on: in `room`, or where they lie if they are floats already.
const float *tw_load(tw_row row, int64_t start, int64_t count, float room[TW_SPAN_LENGTH]);

// `start` and `count` are whole blocks.
void tw_store(tw_row row, int64_t start, int64_t count, const float *values);

// Bit for bit between equal types, else through floats. The range is whole blocks of both types.
void tw_copy_elements(tw_row to, int64_t to_start, tw_row from, int64_t from_start, int64_t count);

// Adds `factor` times the start of a row of any type to `count` sums.
void tw_add_scaled(float *sums, tw_row row, int64_t count, float factor);

float tw_dot(const float *a, const float *b, int64_t count);
