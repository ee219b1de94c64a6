// Joins the slices of attention. The shape is [values, tokens, heads, sequences].
#include "shaders/lib/all.glsl"
#include "shaders/lib/attention.glsl"

FN void main() {
    const Items items = my_items();
    float peak = -LARGEST;
    for (uint slice = 0; slice < args.slices; slice++) {
        peak = max(peak, get(part_of(items.at, slice), args.shape[0]));
    }
    float sums[TW_ITEMS_PER_THREAD], total = 0.0f;
    UNROLL for (uint n = 0; n < TW_ITEMS_PER_THREAD; n++) {
        sums[n] = 0.0f;
    }
    for (uint slice = 0; slice < args.slices; slice++) {
        const Row part = part_of(items.at, slice);
        const float kept = exp(get(part, args.shape[0]) - peak);
        total += kept * get(part, args.shape[0] + 1);
        UNROLL for (uint n = 0; n < TW_ITEMS_PER_THREAD; n++) {
            sums[n] += kept * get_before(part, items.first + n * args.row_threads, items.end);
        }
    }
    const Destination destination = final_destination(items.at, total);
    UNROLL for (uint n = 0; n < TW_ITEMS_PER_THREAD; n++) {
        if (items.first + n * args.row_threads < items.end) {
            set_float(destination.row, items.first + n * args.row_threads, sums[n] * destination.factor);
        }
    }
}
