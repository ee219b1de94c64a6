// Copies, gathers and scatters: bit for bit between equal types, whose rows are then counted in blocks, or else through
// floats into a type that is not quantized.
#include "shaders/lib/all.glsl"
#include "shaders/lib/sources.glsl"

FN void copy_block(uint64_t to, uint64_t from) {
    const uint bytes = args.extras[TW_EXTRA_BLOCK_BYTES];
    if (is_quantized(type_of(1)) || type_of(1) == TW_TYPE_F8_E4M3) { // I8 and I16 count as quantized here.
        for (uint i = 0; i < bytes; i++) {
            store1(to + i, load1(from + i));
        }
    } else if (type_of(1) == TW_TYPE_I64) {
        store8(to, load8(from));
    } else if (type_of(1) == TW_TYPE_F16 || type_of(1) == TW_TYPE_BF16) {
        store2(to, load2(from));
    } else {
        store4(to, load4(from));
    }
}

FN void move(Row result, Row row, Place at, uint item) {
    const Source source = source_of(row, at, item);
    if (result.type == row.type && OP != TW_OP_PAD) {
        copy_block(block_at(result, item), block_at(source.row, source.i));
    } else {
        set(result, item, source.exists ? get_any(source.row, source.i) : 0.0f);
    }
}

#include "shaders/lib/moves.glsl"
