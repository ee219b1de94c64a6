// A tile's sums in the registers of its threads, which lie in a grid. Neighbours take neighbouring rows of the left.

CONSTANT uint ACROSS = 16;
CONSTANT uint DOWN = TW_THREADS / ACROSS;
CONSTANT uint LEFT_EACH = LEFT_ROWS / ACROSS;
CONSTANT uint RIGHT_EACH = (RIGHT_ROWS + DOWN - 1) / DOWN;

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

FN void spill(uint slab) {
    UNROLL for (uint n = 0; n < RIGHT_EACH; n++) {
        if (n * DOWN / SLAB_ROWS == slab) {
            UNROLL for (uint m = 0; m < LEFT_EACH; m++) {
                spilled[my_right(n) % SLAB_ROWS * SLAB_STRIDE + my_left(m)] = sums[n * LEFT_EACH + m];
            }
        }
    }
}
