// Matrix-vector products of quantized weights and quantized inputs.
#define WITH_DOTS
#include "shaders/lib/all.glsl"
#include "shaders/lib/q8_activations.glsl"
#include "shaders/lib/matmul_common.glsl"

vec2 sums[VARIANT];

FN void add_products(Row first, Row second, Row inputs, uint count) {
    for (uint group = thread_group_rank(); group < depth() / 32; group += args.row_threads) {
        const Group a = decode_group(first, group), b = decode_group(second, group);
        UNROLL for (uint n = 0; n < VARIANT; n++) {
            const Group values = input_group(rows_further(inputs, TW_MATMUL_INPUTS, min(n, count - 1)), depth(), group);
            sums[n] = vec2(add_group_product(sums[n].x, first.type, a, values),
                           add_group_product(sums[n].y, first.type, b, values));
        }
    }
}

#include "shaders/lib/matvec.glsl"
