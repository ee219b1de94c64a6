// The quantized formats: how a block of bytes stands for a span of numbers.
#pragma once

#include "core/vocabulary.h"

#define TW_LARGEST_BLOCK 256 // elements; every block size divides it

typedef struct {
    void (*decode)(const uint8_t *restrict block, float *restrict values); // NULL for a type that is not covered
    void (*encode)(const float *restrict values, uint8_t *restrict block); // only for the types of a KV cache
} tw_codec;

extern const tw_codec tw_codecs[TW_KNOWN_TYPES];
