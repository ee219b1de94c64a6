// A tile's sums in the registers of its threads, which lie in a grid. Neighbours take neighbouring rows of the left.

CONSTANT uint ACROSS = 16;
CONSTANT uint DOWN = TW_THREADS / ACROSS;
CONSTANT uint LEFT_EACH = LEFT_ROWS / ACROSS;
CONSTANT uint RIGHT_EACH = (RIGHT_ROWS + DOWN - 1) / DOWN;
CONSTANT uint SLAB_EACH = SLAB_ROWS / DOWN * LEFT_EACH;

float sums[RIGHT_EACH * LEFT_EACH];

FN uint my_left(uint m) {
    return thread_index() % ACROSS + m * ACROSS;
}

FN uint my_right(uint n) {
    return thread_index() / ACROSS + n * DOWN;
}

FN void clear_sums() {
    UNROLL for (uint i = 0; i < RIGHT_EACH * LEFT_EACH; i++) {
        sums[i] = 0.0f;
    }
}

// Slabs come in their order, so the later ones move up. Picking one by its number would take the sums out of registers.
FN void spill(uint slab) {
    UNROLL for (uint i = 0; i < SLAB_EACH; i++) {
        spilled[my_right(i / LEFT_EACH) * SLAB_STRIDE + my_left(i % LEFT_EACH)] = sums[i];
    }
    UNROLL for (uint i = SLAB_EACH; i < RIGHT_EACH * LEFT_EACH; i++) {
        sums[i - SLAB_EACH] = sums[i];
    }
}
