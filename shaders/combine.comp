// Adds up the slices of a matmul, which operand 1 holds, in their order.
#include "shaders/lib/all.glsl"
#include "shaders/lib/matmul_common.glsl"

FN void main() {
    const Items items = my_items();
    const Place at = items.at;
    for (uint i = items.first; i < items.end; i += args.row_threads) {
        float sum = 0.0f;
        for (uint slice = 0; slice < args.slices; slice++) {
            sum += get(row_at(1, at.i1, at.i2, slice * args.shape[3] + at.i3), i);
        }
        emit(at, i, sum);
    }
}
