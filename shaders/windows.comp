// Ops that make each element from a window of their source: IM2COL, pooling, UPSCALE and SSM_CONV. Images are
// [width, height, channels, batch].
#include "shaders/lib/all.glsl"

FN int64_t slid(uint position, uint stride_param, uint padding_param) {
    return int64_t(position) * int_param(stride_param) - int_param(padding_param);
}

// The parameters are the strides, the paddings and the dilations of both axes. Operand 1 gives the kernel's shape.
FN float im2col(Place at, uint i) {
    const bool is_2d = args.params[6] != 0;
    const uint line = i / extent(1, 0), height = is_2d ? extent(1, 1) : 1u;
    const int64_t x = slid(at.i1, 0u, 2u) + int64_t(i % extent(1, 0)) * int_param(4);
    const int64_t y = is_2d ? slid(at.i2, 1u, 3u) + int64_t(line % height) * int_param(5) : int64_t(line);
    if (uint64_t(x) >= extent(2, 0) || uint64_t(y) >= extent(2, 1)) {
        return 0.0f;
    }
    return get(is_2d ? row_at(2, uint(y), line / height, at.i3) : row_at(2, line, at.i2, 0), uint(x));
}

FN uint up_to(int64_t i, uint most) {
    return i < 0 ? 0u : i > int64_t(most) ? most : uint(i);
}

// The pixels that a window covers along one axis.
struct Span {
    uint first, end;
};

// The parameters are the kind of pooling, then the windows of all `axes`, the strides and the paddings.
FN Span covered(uint image, uint axis, uint axes, uint position) {
    const int64_t start = slid(position, 1 + axes + axis, 1 + 2 * axes + axis);
    Span span;
    span.end = up_to(start + int_param(1 + axis), extent(image, axis));
    span.first = up_to(start, span.end);
    return span;
}

FN float area() {
    return float(int_param(1)) * float(int_param(2));
}

// An average counts the padding as zeros in two dimensions, and leaves it out in one.
FN float pool(Place at, uint i) {
    const bool averages = args.params[0] == TW_POOL_AVERAGE, is_2d = OP == TW_OP_POOL_2D;
    const Span across = covered(1u, 0u, is_2d ? 2u : 1u, i), down = covered(1u, 1u, 2u, at.i1);
    float pooled = averages ? 0.0f : -LARGEST;
    for (uint y = is_2d ? down.first : at.i1; y < (is_2d ? down.end : at.i1 + 1); y++) {
        for (uint x = across.first; x < across.end; x++) {
            pooled = join(pooled, get(row_at(1, y, at.i2, at.i3), x), !averages);
        }
    }
    return !averages ? pooled : pooled / (is_2d ? area() : max(float(across.end - across.first), 1.0f));
}

// The windows that cover a pixel along one axis.
FN Span covering(uint axis, uint pixel) {
    const int64_t padded = int64_t(pixel) + int_param(5 + axis), stride = int_param(3 + axis);
    Span span;
    span.end = up_to((padded + stride) / stride, extent(1, axis));
    span.first = up_to((padded - int_param(1 + axis) + stride) / stride, span.end);
    return span;
}

FN bool is_first_of_largest(Place at, uint i, Span across, Span down) {
    float largest = -LARGEST;
    bool wins = false;
    for (uint y = down.first; y < down.end; y++) {
        for (uint x = across.first; x < across.end; x++) {
            const float pixel = get(row_at(2, y, at.i2, at.i3), x);
            wins = pixel > largest ? x == i && y == at.i1 : wins;
            largest = pixel > largest ? pixel : largest;
        }
    }
    return wins;
}

FN float pool_back(Place at, uint i) {
    const bool averages = args.params[0] == TW_POOL_AVERAGE;
    const Span across = covering(0u, i), down = covering(1u, at.i1);
    float sum = 0.0f;
    for (uint y = down.first; y < down.end; y++) {
        for (uint x = across.first; x < across.end; x++) {
            if (averages || is_first_of_largest(at, i, covered(2u, 0u, 2u, x), covered(2u, 1u, 2u, y))) {
                sum += get(row_at(1, y, at.i2, at.i3), x);
            }
        }
    }
    return averages ? sum / area() : sum;
}

// The source pixels along one axis that make up a pixel of the result. Those past an edge repeat the edge.
struct Taps {
    int first, last;
    float centre;
    float width; // of the filter, which is above 1 only to smooth an image that shrinks
};

FN uint scale_mode() {
    return args.params[0] & ~uint(TW_SCALE_ALIGN_CORNERS | TW_SCALE_ANTIALIAS);
}

// A GPU's quotient may be off in its last bits, which would pick another pixel. One more step corrects it.
FN float unzoomed(float position, uint dim) {
    const float zoom = float_extra(TW_EXTRA_ZOOM + dim), guess = position / zoom;
    return guess + fma(-guess, zoom, position) / zoom;
}

FN uint inside(uint dim, int i) {
    return min(uint(max(i, 0)), extent(1, dim) - 1);
}

FN uint nearest(uint dim, uint i) {
    return inside(dim, int(unzoomed(float(i), dim)));
}

FN Taps taps_of(uint dim, uint i) {
    const float half_pixel = (args.params[0] & TW_SCALE_ALIGN_CORNERS) != 0 ? 0.0f : 0.5f;
    const float position = unzoomed(float(i) + half_pixel, dim);
    Taps taps;
    taps.centre = position - half_pixel;
    taps.width = 1.0f;
    if (scale_mode() == TW_SCALE_BILINEAR && (args.params[0] & TW_SCALE_ANTIALIAS) != 0) {
        taps.width = max(unzoomed(1.0f, dim), 1.0f);
        taps.first = max(int(position - taps.width + half_pixel), 0);
        taps.last = min(int(position + taps.width + half_pixel), int(extent(1, dim))) - 1;
    } else {
        const int further = scale_mode() == TW_SCALE_BICUBIC ? 1 : 0;
        taps.first = int(floor(taps.centre)) - further;
        taps.last = taps.first + 1 + 2 * further;
    }
    return taps;
}

FN float weight_of(Taps along, int i) {
    const float d = abs(float(i) - along.centre) / along.width;
    const float a = -0.75f; // of Keys' cubic convolution
    return scale_mode() == TW_SCALE_BILINEAR ? max(1.0f - d, 0.0f)
           : d <= 1.0f                       ? (d - 1.0f) * ((a + 2.0f) * d * d - d - 1.0f)
                                             : a * (d - 1.0f) * (d - 2.0f) * (d - 2.0f);
}

FN float upscale(Place at, uint i) {
    const uint channel = nearest(2u, at.i2), picture = nearest(3u, at.i3);
    if (scale_mode() == TW_SCALE_NEAREST) {
        return get(row_at(1, nearest(1u, at.i1), channel, picture), nearest(0u, i));
    }
    const Taps across = taps_of(0u, i), down = taps_of(1u, at.i1);
    float sum = 0.0f, total = 0.0f;
    for (int y = down.first; y <= down.last; y++) {
        for (int x = across.first; x <= across.last; x++) {
            const float weight = weight_of(down, y) * weight_of(across, x);
            sum += weight * get(row_at(1, inside(1u, y), channel, picture), inside(0u, x));
            total += weight;
        }
    }
    return total > 0.0f ? sum / total : 0.0f;
}

FN float convolve(Place at, uint channel) {
    const Row inputs = row_at(1, channel, at.i2, 0), weights = row_at(2, channel, 0, 0);
    float sum = 0.0f;
    for (uint i = 0; i < extent(2, 0); i++) {
        sum += get(inputs, at.i1 + i) * get(weights, i);
    }
    return sum;
}

FN float element(Place at, uint i) {
    switch (OP) {
    case TW_OP_IM2COL:
        return im2col(at, i);
    case TW_OP_POOL_1D:
    case TW_OP_POOL_2D:
        return pool(at, i);
    case TW_OP_POOL_2D_BACK:
        return pool_back(at, i);
    case TW_OP_UPSCALE:
        return upscale(at, i);
    default:
        return convolve(at, i);
    }
}

#include "shaders/lib/by_element.glsl"
