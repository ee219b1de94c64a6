// What the fuzz targets share.
#pragma once

#include "tests/core/checks.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef struct {
    const uint8_t *data;
    size_t size;
} tw_input;

// 0 once the input has run out.
static inline uint8_t tw_take_byte(tw_input *input) {
    if (input->size == 0) {
        return 0;
    }
    input->size--;
    return *input->data++;
}

// A length of two bytes, low byte first, then that many bytes or all that are left.
static inline tw_input tw_take_part(tw_input *input) {
    size_t size = tw_take_byte(input);
    size += (size_t)tw_take_byte(input) << 8;
    const tw_input part = {input->data, TW_MIN(size, input->size)};
    input->data += part.size;
    input->size -= part.size;
    return part;
}
