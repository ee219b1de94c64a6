// Prints the enums that kernels need as GLSL, which has none.
#include <stdio.h>

#include "core/parameters.h"
#include "core/vocabulary.h"

#define PRINT(name) printf("const uint %s = %d;\n", #name, name);

int main(void) {
    // clang-format off
#define TW_OP(identifier, name, revision, params) PRINT(TW_OP_##identifier)
#include "core/ops.def"
#define TW_TYPE(identifier, name, elements, bytes) PRINT(TW_TYPE_##identifier)
#include "core/types.def"
    PRINT(TW_ROPE_MODE) PRINT(TW_ROPE_COMPRESSION) PRINT(TW_ROPE_BLEND) PRINT(TW_ROPE_SECTIONS) PRINT(TW_ROPE_OFFSET)
    PRINT(TW_ROPE_ADJACENT) PRINT(TW_ROPE_HALVES) PRINT(TW_ROPE_VISION) PRINT(TW_ROPE_INTERLEAVED)
    PRINT(TW_POOL_AVERAGE) PRINT(TW_TRIANGLE_STRICT) PRINT(TW_TRIANGLE_LOWER) PRINT(TW_BITS_OF_ONE)
    PRINT(TW_SCALE_NEAREST) PRINT(TW_SCALE_BILINEAR) PRINT(TW_SCALE_BICUBIC)
    PRINT(TW_SCALE_ALIGN_CORNERS) PRINT(TW_SCALE_ANTIALIAS)
    return 0;
    // clang-format on
}
