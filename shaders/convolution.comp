// Convolutions and their relatives, as backends/cpu/kernels/convolution.c defines them.
#include "shaders/lib/all.glsl"

// A coordinate before the image's start wraps around, and so lies past its end.
FN uint reached(uint axis, uint axes, uint position, uint tap) {
    return position * args.params[axis] + tap * args.params[2 * axes + axis] - args.params[axes + axis];
}

// CONV_2D, CONV_2D_DW and CONV_3D.
FN float convolve(Place at, uint i) {
    const bool is_3d = OP == TW_OP_CONV_3D;
    const uint axes = is_3d ? 3u : 2u, channels = is_3d ? args.params[9] : 1u;
    const uint produced = is_3d ? at.i3 % args.params[11] : at.i2;
    const uint picture = is_3d ? at.i3 / args.params[11] : at.i3;
    float sum = 0.0f;
    for (uint index = 0; index < extent(1, 1) * extent(1, 2) * channels; index++) {
        const Place tap = nth_place(index, extent(1, 1), extent(1, 2));
        const uint y = reached(1u, axes, at.i1, tap.i1);
        const uint z = is_3d ? reached(2u, axes, at.i2, tap.i2) : OP == TW_OP_CONV_2D_DW ? at.i2 : tap.i2;
        const Row weights = row_at(1, tap.i1, tap.i2, produced * channels + tap.i3);
        const Row pixels = row_at(2, y, z, picture * channels + tap.i3);
        for (uint across = 0; y < extent(2, 1) && z < extent(2, 2) && across < extent(1, 0); across++) {
            sum += get(weights, across) * get_before(pixels, reached(0u, axes, i, across), extent(2, 0));
        }
    }
    return sum;
}

FN float convolve_transposed(Place at, uint i) {
    const bool is_2d = OP == TW_OP_CONV_TRANSPOSE_2D;
    const uint stride = args.params[0], y = is_2d ? at.i1 : 0u, height = is_2d ? extent(1, 1) : 1u;
    float sum = 0.0f;
    for (uint down = y % stride; down < height && down <= y; down += stride) {
        const uint line = (y - down) / stride;
        for (uint channel = 0; line < extent(2, 1) && channel < extent(2, is_2d ? 2u : 1u); channel++) {
            const Row weights = is_2d ? row_at(1, down, at.i2, channel) : row_at(1, at.i1, channel, 0);
            const Row pixels = is_2d ? row_at(2, line, channel, at.i3) : row_at(2, channel, 0, 0);
            for (uint tap = i % stride; tap < extent(1, 0) && tap <= i; tap += stride) {
                sum += get(weights, tap) * get_before(pixels, (i - tap) / stride, extent(2, 0));
            }
        }
    }
    return sum;
}

FN float im2col_3d(Place at, uint i) {
    const uint channels = args.params[9], deep = args.shape[3] / (extent(2, 3) / channels);
    const Place tap = nth_place(i / extent(1, 0), extent(1, 1), extent(1, 2));
    const uint y = reached(1u, 3u, at.i2, tap.i1), z = reached(2u, 3u, at.i3 % deep, tap.i2);
    return get_before(row_at(2, y, z, at.i3 / deep * channels + tap.i3), reached(0u, 3u, at.i1, i % extent(1, 0)),
                      y < extent(2, 1) && z < extent(2, 2) ? extent(2, 0) : 0u);
}

// The place in which a tap of the kernel lies on that pixel, or NOTHING.
FN uint place_reaching(uint axis, uint pixel, uint tap) {
    const uint start = pixel - reached(axis, 2u, 0u, tap), stride = args.params[axis];
    return int(start) >= 0 && start % stride == 0 && start / stride < extent(1, axis + 1) ? start / stride : NOTHING;
}

FN float im2col_back(Place at, uint i) {
    const bool is_2d = args.params[6] != 0;
    const uint width = extent(2, 0), height = is_2d ? extent(2, 1) : 1u, channel = is_2d ? at.i2 : at.i1;
    float sum = 0.0f;
    for (uint down = 0; down < height; down++) {
        const uint line = is_2d ? place_reaching(1u, at.i1, down) : at.i2;
        for (uint tap = 0; line != NOTHING && tap < width; tap++) {
            const uint column = place_reaching(0u, i, tap);
            if (column != NOTHING) {
                sum += get(row_at(1, column, line, at.i3), (channel * height + down) * width + tap);
            }
        }
    }
    return sum;
}

FN float col2im(Place at, uint i) {
    const uint stride = args.params[0], window = extent(1, 0) / args.params[1], x = i + args.params[2];
    float sum = 0.0f;
    for (uint column = min(x / stride, extent(1, 1) - 1); column != NOTHING && x - column * stride < window; column--) {
        sum += get(row_at(1, column, 0, 0), at.i1 * window + x - column * stride);
    }
    return sum;
}

FN float element(Place at, uint i) {
    switch (OP) {
    case TW_OP_CONV_TRANSPOSE_1D:
    case TW_OP_CONV_TRANSPOSE_2D:
        return convolve_transposed(at, i);
    case TW_OP_IM2COL_3D:
        return im2col_3d(at, i);
    case TW_OP_IM2COL_BACK:
        return im2col_back(at, i);
    case TW_OP_COL2IM_1D:
        return col2im(at, i);
    default:
        return convolve(at, i);
    }
}

#include "shaders/lib/by_element.glsl"
