// The quantized formats: how a block of bytes stands for a span of numbers.
#pragma once

#include "core/vocabulary.h"

#define TW_LARGEST_BLOCK 256 // elements; every block size divides it

typedef void tw_decoder(const uint8_t *restrict block, float *restrict values);
typedef void tw_encoder(const float *restrict values, uint8_t *restrict block);

typedef struct {
    tw_decoder *decode; // NULL for a type that is not covered
    tw_encoder *encode; // NULL for one that can only be read
} tw_codec;

extern const tw_codec tw_codecs[TW_KNOWN_TYPES];
