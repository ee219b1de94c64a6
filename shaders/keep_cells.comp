// The second half of TOP_K_MASK, after the result has been filled with minus infinity. The items of a row are the
// members of its picks, and then its extra cells.
#include "shaders/lib/all.glsl"

CONSTANT uint MASK = 1;
CONSTANT uint PICKS = 2;
CONSTANT uint SCORES = 3;
CONSTANT uint BLOCKS = 4;
CONSTANT uint EXTRA = 5;

// Picks and cells that are out of range are skipped, and are no fault.
FN uint cell_of(Place at, uint item) {
    const uint members = extent(BLOCKS, 0), picked = extent(PICKS, 0) * members;
    if (item >= picked) {
        return load4(block_at(row_of(EXTRA, at), item - picked));
    }
    const uint pick = load4(block_at(row_of(PICKS, at), item / members));
    if (has(SCORES) && (pick >= extent(SCORES, 0) || !(get(row_of(SCORES, at), pick) >= -LARGEST))) {
        return NOTHING;
    }
    if (!has(BLOCKS)) {
        return pick;
    }
    return pick < extent(BLOCKS, 1) ? load4(block_at(row_at(BLOCKS, pick, 0, 0), item % members)) : NOTHING;
}

FN void main() {
    const Items items = my_items();
    for (uint item = items.first; item < items.end; item += args.row_threads) {
        const uint cell = cell_of(items.at, item);
        if (cell < extent(MASK, 0)) {
            set(row_of(TW_RESULT, items.at), cell, get(tiled_row(MASK, items.at), cell));
        }
    }
}
