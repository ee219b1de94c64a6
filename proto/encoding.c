#include "proto/encoding.h"

#include <zstd.h>

#include "core/half.h"

#define ZSTD_LEVEL 1
#define BLOCK_VALUES 32

// Frames start at any address, so values are copied in and out by the block.
typedef struct {
    float values[BLOCK_VALUES];
} f32_block;

typedef struct {
    uint16_t halves[BLOCK_VALUES];
} f16_block;

typedef struct {
    uint16_t scale;
    int8_t steps[BLOCK_VALUES];
} q8_block;

typedef union {
    f16_block f16;
    q8_block q8;
} narrow_block;

void tw_coder_free(tw_coder *coder) {
    ZSTD_freeCCtx(coder->compressor);
    ZSTD_freeDCtx(coder->decompressor);
    *coder = (tw_coder){0};
}

bool tw_looks_like_mask(const char *tensor_name, const void *data, size_t size) {
    enum {
        SMALLEST = 256,
        SAMPLE = 128
    };
    if (size < SMALLEST) {
        return false;
    }
    bool only_mask_values = true;
    for (size_t at = 0; at < SAMPLE && only_mask_values; at += sizeof(uint16_t)) {
        uint16_t half;
        memcpy(&half, (const uint8_t *)data + at, sizeof half);
        only_mask_values = half == 0 || half == 0xfc00 || half == 0xff80; // -inf in F16, and the top of it in F32
    }
    return only_mask_values || strstr(tensor_name, "mask");
}

size_t tw_compress(tw_coder *coder, void *compressed, size_t capacity, const void *data, size_t size) {
    if (!coder->compressor && !(coder->compressor = ZSTD_createCCtx())) {
        return 0;
    }
    const size_t result = ZSTD_compressCCtx(coder->compressor, compressed, capacity, data, size, ZSTD_LEVEL);
    return ZSTD_isError(result) ? 0 : result;
}

static size_t narrow_block_bytes(Tw__Encoding encoding) {
    return encoding == TW__ENCODING__ENCODING_F16    ? sizeof(f16_block)
           : encoding == TW__ENCODING__ENCODING_Q8_0 ? sizeof(q8_block)
                                                     : 0;
}

static bool narrow_one(Tw__Encoding encoding, narrow_block *narrow, const f32_block *wide) {
    float largest = 0;
    for (size_t i = 0; i < BLOCK_VALUES; i++) {
        if (!(fabsf(wide->values[i]) <= TW_HALF_MAX)) {
            return false;
        }
        largest = TW_MAX(largest, fabsf(wide->values[i]));
    }
    if (encoding == TW__ENCODING__ENCODING_F16) {
        for (size_t i = 0; i < BLOCK_VALUES; i++) {
            narrow->f16.halves[i] = tw_float_to_half(wide->values[i]);
        }
        return true;
    }
    // Rounding the scale up keeps every step within a byte.
    uint16_t scale = tw_float_to_half(largest / 127);
    scale = (uint16_t)(scale + (tw_half_to_float(scale) < largest / 127));
    const float per_step = scale ? 1 / tw_half_to_float(scale) : 0;
    narrow->q8.scale = scale;
    for (size_t i = 0; i < BLOCK_VALUES; i++) {
        narrow->q8.steps[i] = (int8_t)(wide->values[i] * per_step + copysignf(0.5f, wide->values[i]));
    }
    return true;
}

static void widen_one(Tw__Encoding encoding, f32_block *wide, const narrow_block *narrow) {
    const float scale = tw_half_to_float(narrow->q8.scale);
    for (size_t i = 0; i < BLOCK_VALUES; i++) {
        wide->values[i] = encoding == TW__ENCODING__ENCODING_F16 ? tw_half_to_float(narrow->f16.halves[i])
                                                                 : scale * (float)narrow->q8.steps[i];
    }
}

size_t tw_narrow(Tw__Encoding encoding, void *narrowed, const void *values, size_t size) {
    const size_t block_bytes = narrow_block_bytes(encoding);
    if (!block_bytes || size % sizeof(f32_block)) {
        return 0;
    }
    for (size_t block = 0; block < size / sizeof(f32_block); block++) {
        f32_block wide;
        narrow_block narrow;
        memcpy(&wide, (const uint8_t *)values + block * sizeof wide, sizeof wide);
        if (!narrow_one(encoding, &narrow, &wide)) {
            return 0;
        }
        memcpy((uint8_t *)narrowed + block * block_bytes, &narrow, block_bytes);
    }
    return size / sizeof(f32_block) * block_bytes;
}

static bool widen(Tw__Encoding encoding, uint8_t *data, size_t size, const uint8_t *encoded, size_t encoded_size) {
    const size_t block_bytes = narrow_block_bytes(encoding);
    if (!block_bytes || size % sizeof(f32_block) || size / sizeof(f32_block) * block_bytes != encoded_size) {
        return false;
    }
    for (size_t block = 0; block < size / sizeof(f32_block); block++) {
        f32_block wide;
        narrow_block narrow;
        memcpy(&narrow, encoded + block * block_bytes, block_bytes);
        widen_one(encoding, &wide, &narrow);
        memcpy(data + block * sizeof wide, &wide, sizeof wide);
    }
    return true;
}

bool tw_decode(tw_coder *coder, Tw__Encoding encoding, void *data, size_t size, const void *encoded,
               size_t encoded_size, tw_error *error) {
    bool restored;
    if (encoding == TW__ENCODING__ENCODING_ZSTD) {
        if (!coder->decompressor && !(coder->decompressor = ZSTD_createDCtx())) {
            return tw_fail_memory(error);
        }
        restored = ZSTD_decompressDCtx(coder->decompressor, data, size, encoded, encoded_size) == size;
    } else if (encoding == TW__ENCODING__ENCODING_RAW) {
        restored = encoded_size == size;
        memcpy(data, encoded, TW_MIN(size, encoded_size));
    } else {
        restored = widen(encoding, data, size, encoded, encoded_size);
    }
    return restored || tw_fail(error, TW_INVALID, "%zu bytes in encoding %d do not decode to %zu bytes", encoded_size,
                               (int)encoding, size);
}
