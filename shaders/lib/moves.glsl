// Goes through the blocks of the result, for each of which the including file defines `move`.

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
    for (uint item = items.first; item < items.end; item += args.row_threads) {
        move(result, row, at, item);
    }
}
