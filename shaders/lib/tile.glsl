// A tile multiplies each of LEFT_ROWS rows with each of RIGHT_ROWS rows, TW_TILE_DEPTH elements at a time. There are
// three kinds, in floats, in integer dots and in cooperative matrices, and all are used like this:
//
//     clear_sums();
//     for each step: stage_left() and stage_right(), by two threads for each row; barrier(); multiply(); barrier();
//     for each slab: spill(slab); barrier(); spilled_sum(); barrier();
//
// A slab is SLAB_ROWS rows of the right.

CONSTANT uint SLAB_STRIDE = LEFT_ROWS + 4;

SHARED(float, spilled, SLAB_ROWS * SLAB_STRIDE);

FN float spilled_sum(uint right, uint left) {
    return spilled[right * SLAB_STRIDE + left];
}

FN uint staged_row() {
    return thread_index() / 2;
}

FN uint staged_half() {
    return thread_index() % 2;
}
