// Ops that copy, gather and scatter: CPY, REPEAT, PAD, GET_ROWS and SET_ROWS. An item is a block of the result.
// VARIANT is a TW_MOVE_ value.
#include "shaders/lib/all.glsl"
#include "shaders/lib/encoders.glsl"

struct Source {
    Row row;
    uint i;
    bool exists;
};

// Where a coordinate of the padded tensor lies in the source, if it is below the source's size.
FN uint unpadded(uint dim, uint i) {
    const uint size = extent(1, dim), before = args.params[2 * dim];
    const bool wraps_around = args.params[8] != 0;
    return wraps_around ? (i + (size - before % size)) % size : i - before;
}

// `row` is the source's at that place, where the op keeps rows whole.
FN Source source_of(Row row, Place at, uint i) {
    Source source;
    source.row = row;
    source.i = i;
    source.exists = true;
    if (OP == TW_OP_REPEAT) {
        source.i = wrapped(i, extent(1, 0));
    } else if (OP == TW_OP_PAD) {
        const Place from = place(unpadded(1, at.i1), unpadded(2, at.i2), unpadded(3, at.i3));
        source.row = row_of(1, from);
        source.i = unpadded(0, i);
        source.exists =
            source.i < extent(1, 0) && from.i1 < extent(1, 1) && from.i2 < extent(1, 2) && from.i3 < extent(1, 3);
    } else if (OP == TW_OP_CPY && extent(1, 0) != extent(TW_RESULT, 0)) {
        const uint row_index = (at.i3 * args.shape[2] + at.i2) * args.shape[1] + at.i1;
        const uint64_t nth = uint64_t(row_index) * extent(TW_RESULT, 0) + i;
        const uint from = nth >> 32 == 0 ? uint(nth) / extent(1, 0) : uint(nth / extent(1, 0));
        source.row = row_of(1, nth_place(from, extent(1, 1), extent(1, 2)));
        source.i = uint(nth) - from * extent(1, 0);
    }
    return source;
}

FN void copy_block(uint64_t to, uint64_t from) {
    const uint bytes = args.words[TW_WORD_BLOCK_BYTES];
    if (is_quantized(type_of(1))) {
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
    if (VARIANT == TW_MOVE_BITS) {
        const Source source = source_of(row, at, item);
        copy_block(block_at(result, item), block_at(source.row, source.i));
    } else if (VARIANT == TW_MOVE_FLOATS) {
        const Source source = source_of(row, at, item);
        set(result, item, source.exists ? get_any(source.row, source.i) : 0.0f);
    } else {
        Block block;
        if (VARIANT == TW_MOVE_ENCODING_RUNS) {
            UNROLL for (uint i = 0; i < 32; i++) {
                block.values[i] = get(row, 32 * item + i);
            }
        } else {
            ROLLED for (uint i = 0; i < 32; i++) {
                const Source source = source_of(row, at, 32 * item + i);
                block.values[i] = get_any(source.row, source.i);
            }
        }
        encode(block, result.type, block_at(result, item));
    }
}

FN void main() {
    const Items items = my_items();
    const Place at = items.at;
    Place to = at, from = at;
    if (OP == TW_OP_GET_ROWS) {
        from.i1 = get_index(row_at(2, at.i2, at.i3, 0), at.i1, extent(1, 1));
    } else if (OP == TW_OP_SET_ROWS) {
        to.i1 = get_index(tiled_row(2, place(at.i2, at.i3, 0)), at.i1, extent(TW_RESULT, 1));
    } else if (OP == TW_OP_CPY) {
        from = nth_place((at.i3 * args.shape[2] + at.i2) * args.shape[1] + at.i1, extent(1, 1), extent(1, 2));
    }
    if (from.i1 == NOTHING || to.i1 == NOTHING) {
        return;
    }
    const Row result = row_of(TW_RESULT, to), row = OP == TW_OP_REPEAT ? tiled_row(1, at) : row_of(1, from);
    for (uint item = items.first; item < items.end; item += args.team) {
        move(result, row, at, item);
    }
}
