#include "shaders/lib/tile.glsl"
#include "shaders/lib/tile_sums.glsl"

CONSTANT uint FOURS = TW_TILE_DEPTH / 4;
CONSTANT uint STRIDE = FOURS + 1; // so that neighbouring rows start in different banks

SHARED(vec4, lefts, LEFT_ROWS * STRIDE);
SHARED(vec4, rights, RIGHT_ROWS * STRIDE);

FN void put_left(uint row, uint four, vec4 values) {
    lefts[row * STRIDE + four] = values;
}

FN void put_right(uint row, uint four, vec4 values) {
    rights[row * STRIDE + four] = values;
}

FN void multiply() {
    ROLLED for (uint four = 0; four < FOURS; four++) {
        vec4 left[LEFT_EACH];
        UNROLL for (uint m = 0; m < LEFT_EACH; m++) {
            left[m] = lefts[my_left(m) * STRIDE + four];
        }
        UNROLL for (uint n = 0; n < RIGHT_EACH; n++) {
            const vec4 b = rights[my_right(n) * STRIDE + four];
            UNROLL for (uint m = 0; m < LEFT_EACH; m++) {
                const vec4 a = left[m];
                sums[n * LEFT_EACH + m] = a.w * b.w + (a.z * b.z + (a.y * b.y + (a.x * b.x + sums[n * LEFT_EACH + m])));
            }
        }
    }
}

#include "shaders/lib/tile_staging.glsl"
