// Ops whose every element comes from other places of their sources, as backends/cpu/kernels/gather.c defines them.
#include "shaders/lib/all.glsl"

FN float triangle(Place at, uint i) {
    const bool is_strict = (args.params[0] & TW_TRIANGLE_STRICT) != 0;
    const bool is_lower = (args.params[0] & TW_TRIANGLE_LOWER) != 0;
    return (i == at.i1 ? !is_strict : (i < at.i1) == is_lower) ? get(row_of(1, at), i) : 0.0f;
}

FN uint unrolled(uint dim, uint i) {
    const uint size = extent(1, dim), shift = args.params[dim];
    return (i + (int(shift) < 0 ? 0u - shift : size - shift)) % size;
}

FN float mirrored(Place at, uint i) {
    const uint before = args.params[0], inside = i < before ? before - i : i - before;
    return get(row_of(1, at), min(inside, 2 * (extent(1, 0) - 1) - inside));
}

FN float split_windows(Place at, uint i) {
    const uint across = args.params[0], side = args.params[2];
    const uint x = at.i3 % across * side + at.i1, y = at.i3 / across * side + at.i2;
    return x < extent(1, 1) && y < extent(1, 2) ? get(row_at(1, x, y, 0), i) : 0.0f;
}

FN float join_windows(Place at, uint i) {
    const uint side = args.params[0], across = parts_of(args.shape[1], side);
    return get(row_at(1, at.i1 % side, at.i2 % side, at.i2 / side * across + at.i1 / side), i);
}

FN float add_relative(Place at, uint i) {
    const Place query = place(at.i1 % extent(2, 1), at.i1 / extent(2, 1), at.i2);
    const float score = get(row_of(1, at), i);
    return at.i3 != 0 ? score : score + get(row_of(2, query), i % extent(2, 0)) + get(row_of(3, query), i / extent(2, 0));
}

FN float repeat_back(Place at, uint i) {
    float sum = 0.0f;
    for (uint i3 = at.i3; i3 < extent(1, 3); i3 += args.shape[3]) {
        for (uint i2 = at.i2; i2 < extent(1, 2); i2 += args.shape[2]) {
            for (uint i1 = at.i1; i1 < extent(1, 1); i1 += args.shape[1]) {
                for (uint i0 = i; i0 < extent(1, 0); i0 += args.shape[0]) {
                    sum += get(row_at(1, i1, i2, i3), i0);
                }
            }
        }
    }
    return sum;
}

FN float get_rows_back(Place at, uint i) {
    float sum = 0.0f;
    for (uint row = 0; row < extent(2, 0); row++) {
        if (get_index(row_at(2, 0, 0, 0), row, args.shape[1]) == at.i1) {
            sum += get_any(row_at(1, row, 0, 0), i);
        }
    }
    return sum;
}

FN float element(Place at, uint i) {
    switch (OP) {
    case TW_OP_TRI:
        return triangle(at, i);
    case TW_OP_DIAG:
        return i == at.i1 ? get(row_at(1, 0, at.i2, at.i3), i) : 0.0f;
    case TW_OP_ROLL:
        return get(row_at(1, unrolled(1u, at.i1), unrolled(2u, at.i2), unrolled(3u, at.i3)), unrolled(0u, i));
    case TW_OP_PAD_REFLECT_1D:
        return mirrored(at, i);
    case TW_OP_WIN_PART:
        return split_windows(at, i);
    case TW_OP_WIN_UNPART:
        return join_windows(at, i);
    case TW_OP_GET_REL_POS:
        return get(row_at(1, args.shape[1] - 1 - at.i1 + at.i2, 0, 0), i);
    case TW_OP_ADD_REL_POS:
        return add_relative(at, i);
    case TW_OP_REPEAT_BACK:
        return repeat_back(at, i);
    default:
        return get_rows_back(at, i);
    }
}

#include "shaders/lib/by_element.glsl"
