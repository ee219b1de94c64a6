// Convolution, pooling and resampling. Kernels skip the part of a window that hangs over the edge of its image.
#include "core/parameters.h"
#include "core/rules/rules.h"

#define WRONG_GEOMETRY "the sizes, strides, paddings and dilations must agree"
#define WRONG_CHANNELS "the kernel must have the channels of the image"
#define NO_SIZE (-1) // equal to no dimension

// Kernels hold coordinates in an int. A negative padding crops.
static bool coordinates_fit(int64_t size, int64_t reach, int64_t stride, int64_t padding) {
    return stride > 0 && reach >= 0 && size + 2 * TW_MAX(padding, -padding) + reach <= INT32_MAX;
}

// The places that a kernel takes along `axis`. The parameters start with the strides of all `axes`, then the paddings,
// then the dilations.
static int64_t places(const tw_node *node, const tw_tensor *kernel, const tw_tensor *image, int axis, int axes) {
    const int64_t stride = node->params[axis], padding = node->params[axes + axis];
    const int64_t dilation = node->params[2 * axes + axis];
    const int64_t reach = dilation < 0 ? NO_SIZE : tw_times(dilation, kernel->ne[axis] - 1);
    if (!coordinates_fit(image->ne[axis], reach, stride, padding)) {
        return NO_SIZE;
    }
    return (image->ne[axis] + 2 * padding - reach - 1) / stride + 1;
}

// Each row of `columns` is what the kernel sees of the image in one place.
static const char *columns_fit(const tw_node *node, const tw_tensor *columns, const tw_tensor *kernel,
                               const tw_tensor *image) {
    const int32_t is_2d = node->params[6];
    const int64_t across = places(node, kernel, image, 0, 2);
    TW_DEMAND(tw_between(is_2d, 0, 1), "the image must have one or two dimensions");
    TW_DEMAND(kernel->ne[1 + is_2d] == image->ne[1 + is_2d], WRONG_CHANNELS);
    if (is_2d) {
        const int64_t seen = kernel->ne[0] * kernel->ne[1] * kernel->ne[2];
        TW_DEMAND(tw_has_shape(columns, seen, across, places(node, kernel, image, 1, 2), image->ne[3]), WRONG_GEOMETRY);
    } else {
        const int64_t seen = kernel->ne[0] * kernel->ne[1];
        TW_DEMAND(image->ne[3] == 1 && tw_has_shape(columns, seen, across, image->ne[2], 1), WRONG_GEOMETRY);
    }
    return NULL;
}

const char *tw_rule_im2col(const tw_node *node) {
    return columns_fit(node, node->result, node->src[0], node->src[1]);
}

const char *tw_rule_im2col_back(const tw_node *node) {
    return columns_fit(node, node->src[0], node->src[1], node->result);
}

const char *tw_rule_im2col_3d(const tw_node *node) {
    const tw_tensor *kernel = node->src[0], *image = node->src[1];
    const int64_t channels = node->params[9], deep = places(node, kernel, image, 2, 3);
    TW_DEMAND(tw_between(channels, 1, image->ne[3]), "the image must have that many channels");
    TW_DEMAND(deep > 0 && tw_has_shape(node->result, tw_times(kernel->ne[0] * kernel->ne[1] * kernel->ne[2], channels),
                                       places(node, kernel, image, 0, 3), places(node, kernel, image, 1, 3),
                                       tw_times(deep, image->ne[3] / channels)),
              WRONG_GEOMETRY);
    return NULL;
}

const char *tw_rule_conv_2d(const tw_node *node) {
    const tw_tensor *kernel = node->src[0], *image = node->src[1];
    TW_DEMAND(kernel->ne[2] == image->ne[2], WRONG_CHANNELS);
    TW_DEMAND(node->result->type == image->type, "the result must have the type of the image");
    TW_DEMAND(tw_has_shape(node->result, places(node, kernel, image, 0, 2), places(node, kernel, image, 1, 2),
                           kernel->ne[3], image->ne[3]),
              WRONG_GEOMETRY);
    return NULL;
}

const char *tw_rule_conv_depthwise(const tw_node *node) {
    const tw_tensor *kernel = node->src[0], *image = node->src[1];
    TW_DEMAND(kernel->ne[2] == 1 && kernel->ne[3] == image->ne[2], WRONG_CHANNELS);
    TW_DEMAND(node->result->type == image->type, "the result must have the type of the image");
    TW_DEMAND(tw_has_shape(node->result, places(node, kernel, image, 0, 2), places(node, kernel, image, 1, 2),
                           image->ne[2], image->ne[3]),
              WRONG_GEOMETRY);
    return NULL;
}

// Volumes take three dimensions, so channels share the last with the batch.
const char *tw_rule_conv_3d(const tw_node *node) {
    const tw_tensor *kernel = node->src[0], *image = node->src[1];
    const int64_t channels = node->params[9], batch = node->params[10], outputs = node->params[11];
    TW_DEMAND(channels > 0 && kernel->ne[3] == channels * outputs && image->ne[3] == channels * batch, WRONG_CHANNELS);
    TW_DEMAND(tw_has_shape(node->result, places(node, kernel, image, 0, 3), places(node, kernel, image, 1, 3),
                           places(node, kernel, image, 2, 3), outputs * batch),
              WRONG_GEOMETRY);
    return NULL;
}

// The length that `count` windows cover when they start `stride` apart, less a padding at each end.
static int64_t spread(int64_t count, int64_t window, int64_t stride, int64_t padding) {
    if (stride <= 0 || padding < 0) {
        return NO_SIZE;
    }
    const int64_t length = tw_times(count - 1, stride) + window;
    return length <= INT32_MAX ? length - 2 * padding : NO_SIZE;
}

const char *tw_rule_col2im_1d(const tw_node *node) {
    const tw_tensor *columns = node->src[0];
    const int64_t stride = node->params[0], channels = node->params[1], padding = node->params[2];
    TW_DEMAND(tw_is_matrix(columns) && channels > 0 && columns->ne[0] % channels == 0,
              "the source must be a matrix with whole windows for each channel");
    const int64_t length = spread(columns->ne[1], columns->ne[0] / channels, stride, padding);
    TW_DEMAND(tw_has_shape(node->result, length, channels, 1, 1), WRONG_GEOMETRY);
    return NULL;
}

const char *tw_rule_conv_transpose_1d(const tw_node *node) {
    const tw_tensor *kernel = node->src[0], *signal = node->src[1];
    const int64_t stride = node->params[0], padding = node->params[1], dilation = node->params[2];
    TW_DEMAND(padding == 0 && dilation == 1, "there must be no padding or dilation");
    TW_DEMAND(tw_has_shape(signal, signal->ne[0], kernel->ne[2], 1, 1) && kernel->ne[3] == 1, WRONG_CHANNELS);
    TW_DEMAND(tw_has_shape(node->result, spread(signal->ne[0], kernel->ne[0], stride, 0), kernel->ne[1], 1, 1),
              WRONG_GEOMETRY);
    return NULL;
}

const char *tw_rule_conv_transpose_2d(const tw_node *node) {
    const tw_tensor *kernel = node->src[0], *image = node->src[1];
    const int64_t stride = node->params[0];
    TW_DEMAND(kernel->ne[3] == image->ne[2], WRONG_CHANNELS);
    TW_DEMAND(tw_has_shape(node->result, spread(image->ne[0], kernel->ne[0], stride, 0),
                           spread(image->ne[1], kernel->ne[1], stride, 0), kernel->ne[2], image->ne[3]),
              WRONG_GEOMETRY);
    return NULL;
}

// In single precision, as ggml counts them.
static int64_t pooled_places(int64_t size, int32_t window, int32_t stride, float padding) {
    return (int64_t)(((float)size + 2 * padding - (float)window) / (float)stride + 1);
}

// The parameters are the kind of pooling, then the windows of all `axes`, the strides and the paddings. ggml sizes the
// result with a padding that may have a fraction, and passes on only its whole part.
static const char *pooling_fits(const tw_node *node, const tw_tensor *pooled, const tw_tensor *image, int axes) {
    TW_DEMAND(tw_between(node->params[0], TW_POOL_MAX, TW_POOL_AVERAGE), "the kind of pooling must be a known one");
    int64_t area = 1;
    for (int axis = 0; axis < axes; axis++) {
        const int32_t window = node->params[1 + axis], stride = node->params[1 + axes + axis];
        const int32_t padding = node->params[1 + 2 * axes + axis];
        const int64_t size = image->ne[axis];
        area *= window;
        TW_DEMAND(tw_between(area, 1, INT32_MAX) && coordinates_fit(size, window, stride, padding) &&
                      tw_between(pooled->ne[axis], pooled_places(size, window, stride, (float)padding),
                                 pooled_places(size, window, stride, (float)padding + 1)),
                  WRONG_GEOMETRY);
    }
    for (int dim = axes; dim < TW_MAX_DIMS; dim++) {
        TW_DEMAND(pooled->ne[dim] == image->ne[dim], "pooling must keep the channels and the batch");
    }
    return NULL;
}

const char *tw_rule_pool_1d(const tw_node *node) {
    return pooling_fits(node, node->result, node->src[0], 1);
}

const char *tw_rule_pool_2d(const tw_node *node) {
    return pooling_fits(node, node->result, node->src[0], 2);
}

const char *tw_rule_pool_2d_back(const tw_node *node) {
    TW_DEMAND(tw_same_shape(node->result, node->src[1]), "the result must have the shape of the image");
    return pooling_fits(node, node->src[0], node->result, 2);
}

const char *tw_rule_upscale(const tw_node *node) {
    const int32_t mode = node->params[0] & ~(TW_SCALE_ALIGN_CORNERS | TW_SCALE_ANTIALIAS);
    TW_DEMAND(tw_between(mode, TW_SCALE_NEAREST, TW_SCALE_BICUBIC), "the mode must be a known one");
    return NULL;
}

static int64_t windows_along(const tw_tensor *image, int dim, int64_t side) {
    return (image->ne[dim] + side - 1) / side;
}

// `image` is [channels, width, height], and the last windows of a row or a column may hang over its edge.
static const char *windows_fit(const tw_tensor *windows, const tw_tensor *image, int64_t side) {
    TW_DEMAND(side > 0 && image->ne[3] == 1, "there must be one image, and its windows must have a size");
    const int64_t count = windows_along(image, 1, side) * windows_along(image, 2, side);
    TW_DEMAND(tw_has_shape(windows, image->ne[0], side, side, count), "the windows must cover the image");
    return NULL;
}

const char *tw_rule_split_windows(const tw_node *node) {
    const tw_tensor *image = node->src[0];
    const int64_t across = node->params[0], down = node->params[1], side = node->params[2];
    TW_DEMAND(side > 0 && across == windows_along(image, 1, side) && down == windows_along(image, 2, side),
              "the numbers of windows must follow from their size");
    return windows_fit(node->result, image, side);
}

const char *tw_rule_join_windows(const tw_node *node) {
    return windows_fit(node->src[0], node->result, node->params[0]);
}
