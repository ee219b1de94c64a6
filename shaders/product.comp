// OUT_PROD and LIGHTNING_INDEXER: sums of products that are not tiled. A thread takes an element of the result.
#include "shaders/lib/all.glsl"

FN float outer_product(Place at, uint i) {
    float sum = 0.0f;
    for (uint row = 0; row < extent(1, 1); row++) {
        sum += get_any(shared_row(1, row, TW_RESULT, at), i) * get(row_at(2, row, at.i2, at.i3), at.i1);
    }
    return sum;
}

FN float index_key(Place at, uint key) {
    const uint depth = extent(1, 0);
    float score = 0.0f;
    for (uint head = 0; head < extent(1, 1); head++) {
        const Row query = row_at(1, head, at.i1, at.i3);
        float sum = 0.0f;
        for (uint start = 0; start < depth; start += 16) {
            const Sixteen values = load_sixteen(row_at(2, 0, key, at.i3), start, depth);
            sum += dot_eight(values.first, eight_floats(query, start, depth)) +
                   dot_eight(values.second, eight_floats(query, start + 8, depth));
        }
        score += max(sum, 0.0f) * get(row_of(3, at), head);
    }
    return score + get(tiled_row(4, at), key);
}

FN float element(Place at, uint i) {
    return OP == TW_OP_OUT_PROD ? outer_product(at, i) : index_key(at, i);
}

#include "shaders/lib/by_element.glsl"
