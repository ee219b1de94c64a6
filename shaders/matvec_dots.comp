// Matrix-vector products of quantized weights and quantized inputs.
#define WITH_DOTS
#include "shaders/lib/all.glsl"
#include "shaders/lib/levels.glsl"
#include "shaders/lib/products.glsl"

vec2 sums[VARIANT];

FN void add_products(Row first, Row second, Row inputs, uint count) {
    for (uint group = place_in_team(); group < depth() / 32; group += args.team) {
        const Group a = decode_group(first, group), b = decode_group(second, group);
        UNROLL for (uint n = 0; n < VARIANT; n++) {
            const Group values = input_group(rows_further(inputs, TW_PRODUCT_INPUTS, min(n, count - 1)), depth(), group);
            sums[n] = vec2(add_group_product(sums[n].x, first.type, a, values),
                           add_group_product(sums[n].y, first.type, b, values));
        }
    }
}

#include "shaders/lib/matvec.glsl"
