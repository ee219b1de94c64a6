// CPY and SET_ROWS from rows of floats into equally long rows of a quantized type.
#include "shaders/lib/all.glsl"
#include "shaders/lib/encoders.glsl"
#include "shaders/lib/few_bit_encoders.glsl"

FN void move(Row result, Row row, Place at, uint item) {
    const uint64_t to = block_at(result, item);
    row.address = block_at(row, item * (extent(TW_RESULT, 0) / args.shape[0]));
    if (result.type == TW_TYPE_MXFP4 || result.type == TW_TYPE_NVFP4) {
        encode_fp4(row, to, result.type == TW_TYPE_MXFP4);
    } else if (result.type == TW_TYPE_Q1_0) {
        encode_q1_0(row, to);
    } else if (!has_small_blocks(result.type)) {
        encode_trits(row, result.type, to);
    } else {
        Block block;
        UNROLL for (uint i = 0; i < 32; i++) {
            block.values[i] = get(row, i);
        }
        encode(block, result.type, to);
    }
}

#include "shaders/lib/moves.glsl"
