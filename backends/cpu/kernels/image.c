// Ops on images of [width, height, channels, batch].
#include <float.h>

#include "backends/cpu/kernels/kernels.h"
#include "core/parameters.h"

// A row of the result is what the kernel sees in one place, channel by channel. The parameters are the strides, the
// paddings and the dilations of both axes. A one-dimensional image is [width, channels, batch].
void tw_cpu_im2col(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *kernel = node->src[0], *image = node->src[1];
    const int32_t *strides = node->params, *paddings = node->params + 2, *dilations = node->params + 4;
    const bool is_2d = node->params[6];
    const tw_place at = tw_place_of(node, task);
    const tw_row result = tw_row_of(node, at);
    const int64_t width = kernel->ne[0], height = is_2d ? kernel->ne[1] : 1;
    for (int64_t line = 0; line < node->ne[0] / width; line++) {
        const int64_t y = is_2d ? at.i2 * strides[1] + line % height * dilations[1] - paddings[1] : line;
        const tw_place from = is_2d ? (tw_place){y, line / height, at.i3} : (tw_place){line, at.i2, 0};
        for (int64_t i = 0; i < width; i++) {
            const int64_t x = at.i1 * strides[0] + i * dilations[0] - paddings[0];
            const bool inside = x >= 0 && x < image->ne[0] && y >= 0 && y < image->ne[1];
            tw_set(result, line * width + i, inside ? tw_get(tw_row_of(image, from), x) : 0);
        }
    }
}

// The pixels that a window covers along one axis.
typedef struct {
    int64_t first, end;
} span;

// The parameters are the kind of pooling, then the windows of all `axes`, the strides and the paddings.
static span covered(const tw_operand *node, const tw_operand *image, int axis, int axes, int64_t place) {
    const int64_t start = place * node->params[1 + axes + axis] - node->params[1 + 2 * axes + axis];
    return (span){TW_MAX(start, 0), TW_MIN(start + node->params[1 + axis], image->ne[axis])};
}

static float pool_window(const tw_operand *node, tw_place at, span across, span down) {
    const bool averages = node->params[0] == TW_POOL_AVERAGE;
    float pooled = averages ? 0 : -FLT_MAX;
    for (at.i1 = down.first; at.i1 < down.end; at.i1++) {
        for (int64_t x = across.first; x < across.end; x++) {
            const float pixel = tw_get(tw_row_of(node->src[0], at), x);
            pooled = averages ? pooled + pixel : fmaxf(pooled, pixel);
        }
    }
    return pooled;
}

// In one dimension an average leaves the padding out.
static float pool_1d(const tw_operand *node, tw_place at, int64_t i) {
    const span across = covered(node, node->src[0], 0, 1, i);
    const float pooled = pool_window(node, at, across, (span){at.i1, at.i1 + 1});
    return node->params[0] == TW_POOL_AVERAGE ? pooled / (float)TW_MAX(across.end - across.first, 1) : pooled;
}
TW_KERNEL_BY_ELEMENT(pool_1d)

// In two it counts the padding as zeros.
static float area_of(const tw_operand *node) {
    return (float)node->params[1] * (float)node->params[2];
}

static float pool(const tw_operand *node, tw_place at, int64_t i) {
    const tw_operand *image = node->src[0];
    const float pooled = pool_window(node, at, covered(node, image, 0, 2, i), covered(node, image, 1, 2, at.i1));
    return node->params[0] == TW_POOL_AVERAGE ? pooled / area_of(node) : pooled;
}
TW_KERNEL_BY_ELEMENT(pool)

// Shares a window's gradient among its pixels, or gives it to the first of the largest.
static void unpool_window(const tw_operand *node, tw_place at, span across, span down, float gradient) {
    float largest = -FLT_MAX, *winner = NULL;
    for (at.i1 = down.first; at.i1 < down.end; at.i1++) {
        float *sums = (float *)tw_row_of(node, at).data;
        for (int64_t x = across.first; x < across.end; x++) {
            const float pixel = tw_get(tw_row_of(node->src[1], at), x);
            if (node->params[0] == TW_POOL_AVERAGE) {
                sums[x] += gradient / area_of(node);
            } else if (pixel > largest) {
                largest = pixel;
                winner = &sums[x];
            }
        }
    }
    if (winner) {
        *winner += gradient;
    }
}

void tw_cpu_pool_back(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *gradients = node->src[0];
    tw_place at = {0, task % node->ne[2], task / node->ne[2]};
    memset(tw_row_of(node, at).data, 0, (size_t)(node->ne[0] * node->ne[1]) * sizeof(float));
    for (; at.i1 < gradients->ne[1]; at.i1++) {
        for (int64_t i = 0; i < gradients->ne[0]; i++) {
            unpool_window(node, at, covered(node, node, 0, 2, i), covered(node, node, 1, 2, at.i1),
                          tw_get(tw_row_of(gradients, at), i));
        }
    }
}

// The source pixels along one axis that make up a pixel of the result. Those past an edge repeat the edge.
typedef struct {
    int64_t first, last;
    float centre;
    float width; // of the filter, which is above 1 only to smooth an image that shrinks
} taps;

static float zoom(const tw_operand *node, int dim) {
    const int64_t from = node->src[0]->ne[dim], to = node->ne[dim];
    const bool by_corners = node->params[0] & TW_SCALE_ALIGN_CORNERS && dim < 2 && from > 1 && to > 1;
    return (float)(to - by_corners) / (float)(from - by_corners);
}

static int64_t within(const tw_operand *image, int dim, int64_t i) {
    return TW_MAX(TW_MIN(i, image->ne[dim] - 1), 0);
}

static int64_t nearest(const tw_operand *node, int dim, int64_t i) {
    return within(node->src[0], dim, (int64_t)((float)i / zoom(node, dim)));
}

static int32_t mode_of(const tw_operand *node) {
    return node->params[0] & ~(TW_SCALE_ALIGN_CORNERS | TW_SCALE_ANTIALIAS);
}

static taps taps_of(const tw_operand *node, int dim, int64_t i) {
    if (mode_of(node) == TW_SCALE_NEAREST) {
        return (taps){nearest(node, dim, i), nearest(node, dim, i), 0, 1};
    }
    const float half_pixel = node->params[0] & TW_SCALE_ALIGN_CORNERS ? 0 : 0.5f;
    const float place = ((float)i + half_pixel) / zoom(node, dim), centre = place - half_pixel;
    if (mode_of(node) == TW_SCALE_BILINEAR && node->params[0] & TW_SCALE_ANTIALIAS) {
        const float width = fmaxf(1 / zoom(node, dim), 1);
        return (taps){TW_MAX((int64_t)(place - width + half_pixel), 0),
                      TW_MIN((int64_t)(place + width + half_pixel), node->src[0]->ne[dim]) - 1, centre, width};
    }
    const int64_t before = (int64_t)floorf(centre), further = mode_of(node) == TW_SCALE_BICUBIC;
    return (taps){before - further, before + 1 + further, centre, 1};
}

static float weight_of(int32_t mode, const taps *along, int64_t i) {
    const float d = fabsf((float)i - along->centre) / along->width;
    const float a = -0.75f; // of Keys' cubic convolution
    return mode == TW_SCALE_NEAREST    ? 1
           : mode == TW_SCALE_BILINEAR ? fmaxf(1 - d, 0)
           : d <= 1                    ? (d - 1) * ((a + 2) * d * d - d - 1)
                                       : a * (d - 1) * (d - 2) * (d - 2);
}

void tw_cpu_upscale(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *image = node->src[0];
    const tw_place at = tw_place_of(node, task);
    const int64_t channel = nearest(node, 2, at.i2), picture = nearest(node, 3, at.i3);
    const taps down = taps_of(node, 1, at.i1);
    for (int64_t i = 0; i < node->ne[0]; i++) {
        const taps across = taps_of(node, 0, i);
        float sum = 0, total = 0;
        for (int64_t y = down.first; y <= down.last; y++) {
            const tw_row row = tw_row_at(image, within(image, 1, y), channel, picture);
            for (int64_t x = across.first; x <= across.last; x++) {
                const float weight = weight_of(mode_of(node), &down, y) * weight_of(mode_of(node), &across, x);
                sum += weight * tw_get(row, within(image, 0, x));
                total += weight;
            }
        }
        tw_set(tw_row_of(node, at), i, total > 0 ? sum / total : 0);
    }
}
