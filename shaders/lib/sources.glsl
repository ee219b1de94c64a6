// Where an element of the result comes from, in CPY, REPEAT, PAD, GET_ROWS and SET_ROWS.

struct Source {
    Row row;
    uint i;
    bool exists;
};

// Where a coordinate of the padded tensor lies in the source, if it is below the source's size.
FN uint unpadded(uint dim, uint i) {
    const uint size = extent(1, dim), before = args.params[2 * dim];
    const bool wraps_around = args.params[8] != 0;
    if (!wraps_around) {
        return i - before;
    }
    return (i + (int(before) < 0 ? (0u - before) % size : size - before % size)) % size;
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
