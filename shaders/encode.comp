// CPY and SET_ROWS from rows of floats into equally long rows of a quantized type.
#include "shaders/lib/all.glsl"
#include "shaders/lib/encoders.glsl"

FN void move(Row result, Row row, Place at, uint item) {
    Block block;
    UNROLL for (uint i = 0; i < 32; i++) {
        block.values[i] = get(row, 32 * item + i);
    }
    encode(block, result.type, block_at(result, item));
}

#include "shaders/lib/moves.glsl"
