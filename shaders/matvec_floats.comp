// Matrix-vector products in floats.
#include "shaders/lib/all.glsl"
#include "shaders/lib/matmul_common.glsl"

vec2 sums[VARIANT];

FN void add_eights(Eight first, Eight second, Row inputs, uint count, uint start) {
    UNROLL for (uint n = 0; n < VARIANT; n++) {
        const Eight values = eight_floats(rows_further(inputs, TW_MATMUL_INPUTS, min(n, count - 1)), start, depth());
        sums[n] = sums[n] + vec2(dot_eight(first, values), dot_eight(second, values));
    }
}

FN void add_products(Row first, Row second, Row inputs, uint count) {
    // A device with integer dot products brings quantized weights here only with one row of inputs.
    if ((ALWAYS_HAS_DOTS && VARIANT > 1) || is_float(first.type)) {
        for (uint start = 8 * thread_group_rank(); start < depth(); start += 8 * args.row_threads) {
            add_eights(eight_floats(first, start, depth()), eight_floats(second, start, depth()), inputs, count, start);
        }
        return;
    }
    for (uint group = thread_group_rank(); group < depth() / 32; group += args.row_threads) {
        const Group a = decode_group(first, group), b = decode_group(second, group);
        UNROLL for (uint quarter = 0; quarter < 4; quarter++) {
            add_eights(quarter_of(a, quarter), quarter_of(b, quarter), inputs, count, 32 * group + 8 * quarter);
        }
    }
}

#include "shaders/lib/matvec.glsl"
