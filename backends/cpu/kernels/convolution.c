// Convolutions, and the ops that turn them into matmuls. A kernel is the field's word for their weights too.
#include "backends/cpu/kernels/kernels.h"

// Where tap `tap` of the kernel lies along an axis of the image, when the kernel is in place `place`. The parameters
// are the strides of all `axes`, then the paddings, then the dilations.
static int64_t reached(const tw_operand *node, int axis, int axes, int64_t place, int64_t tap) {
    return place * node->params[axis] + tap * node->params[2 * axes + axis] - node->params[axes + axis];
}

int64_t tw_cpu_count_kernel_rows(const tw_operand *node) {
    const tw_operand *kernel = node->src[0];
    return kernel->ne[1] * kernel->ne[2] * (node->op == TW_OP_CONV_3D ? node->params[9] : 1);
}

// In three dimensions, channels share the last dimension with the outputs in the kernel, and with the batch elsewhere.
tw_row tw_cpu_kernel_row(const tw_operand *node, int64_t output, int64_t index) {
    return tw_row_of(node->src[0], tw_place_of(node->src[0], output * tw_cpu_count_kernel_rows(node) + index));
}

tw_row tw_cpu_row_under_kernel(const tw_operand *node, tw_place at, int64_t index) {
    const tw_operand *image = node->src[1];
    const tw_place tap = tw_place_of(node->src[0], index);
    tw_place from = {reached(node, 1, 2, at.i1, tap.i1), node->op == TW_OP_CONV_2D_DW ? at.i2 : tap.i2, at.i3};
    if (node->op == TW_OP_CONV_3D) {
        from = (tw_place){reached(node, 1, 3, at.i1, tap.i1), reached(node, 2, 3, at.i2, tap.i2),
                          at.i3 / node->params[11] * node->params[9] + tap.i3};
    }
    const bool inside = from.i1 >= 0 && from.i1 < image->ne[1] && from.i2 >= 0 && from.i2 < image->ne[2];
    return inside ? tw_row_of(image, from) : (tw_row){0};
}

void tw_cpu_load_under_tap(const tw_operand *node, tw_row row, int64_t tap, int64_t first, int64_t count,
                           float *pixels) {
    int64_t x = reached(node, 0, node->op == TW_OP_CONV_3D ? 3 : 2, first, tap);
    for (int64_t i = 0, width = row.data ? node->src[1]->ne[0] : 0; i < count; i++, x += node->params[0]) {
        pixels[i] = x >= 0 && x < width ? tw_get(row, x) : 0;
    }
}

// CONV_2D, CONV_2D_DW and CONV_3D.
void tw_cpu_convolution(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const int64_t output = node->op == TW_OP_CONV_3D ? at.i3 % node->params[11] : at.i2;
    for (int64_t first = 0; first < node->ne[0]; first += TW_SPAN_LENGTH) {
        const int64_t count = TW_MIN(TW_SPAN_LENGTH, node->ne[0] - first);
        float sums[TW_SPAN_LENGTH] = {0}, pixels[TW_SPAN_LENGTH];
        for (int64_t index = 0; index < tw_cpu_count_kernel_rows(node); index++) {
            const tw_row weights = tw_cpu_kernel_row(node, output, index);
            const tw_row row = tw_cpu_row_under_kernel(node, at, index);
            for (int64_t tap = 0; row.data && tap < node->src[0]->ne[0]; tap++) {
                tw_cpu_load_under_tap(node, row, tap, first, count, pixels);
                tw_add_scaled(sums, tw_packed_row(pixels), count, tw_get(weights, tap));
            }
        }
        tw_store(tw_row_of(node, at), first, count, sums);
    }
}

// Each pixel adds a multiple of the kernel, a stride further on than its neighbour. In one dimension the tensors lack
// their height.
void tw_cpu_transposed_convolution(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *kernel = node->src[0], *image = node->src[1];
    const bool is_2d = node->op == TW_OP_CONV_TRANSPOSE_2D;
    const tw_place at = tw_place_of(node, task);
    const int64_t stride = node->params[0], y = is_2d ? at.i1 : 0, height = is_2d ? kernel->ne[1] : 1;
    float *sums = memset(tw_row_of(node, at).data, 0, (size_t)node->ne[0] * sizeof(float));
    for (int64_t down = y % stride; down < height && down <= y; down += stride) {
        const int64_t line = (y - down) / stride;
        for (int64_t channel = 0; line < image->ne[1] && channel < image->ne[1 + is_2d]; channel++) {
            const tw_row weights =
                is_2d ? tw_row_at(kernel, down, at.i2, channel) : tw_row_at(kernel, at.i1, channel, 0);
            const tw_row pixels = is_2d ? tw_row_at(image, line, channel, at.i3) : tw_row_at(image, channel, 0, 0);
            for (int64_t tap = 0; tap < kernel->ne[0]; tap++) {
                const float weight = tw_get(weights, tap);
                for (int64_t x = 0; x < image->ne[0]; x++) {
                    sums[x * stride + tap] += weight * tw_get(pixels, x);
                }
            }
        }
    }
}

// A row of the result is what the kernel sees in one place, channel by channel. Dimension 3 is the depth and the batch.
static float im2col_3d(const tw_operand *node, tw_place at, int64_t i) {
    const tw_operand *kernel = node->src[0], *image = node->src[1];
    const int64_t channels = node->params[9], deep = node->ne[3] / (image->ne[3] / channels);
    const tw_place tap = tw_place_of(kernel, i / kernel->ne[0]);
    const int64_t x = reached(node, 0, 3, at.i1, i % kernel->ne[0]), y = reached(node, 1, 3, at.i2, tap.i1);
    const int64_t z = reached(node, 2, 3, at.i3 % deep, tap.i2);
    const bool inside = x >= 0 && x < image->ne[0] && y >= 0 && y < image->ne[1] && z >= 0 && z < image->ne[2];
    return inside ? tw_get(tw_row_at(image, y, z, at.i3 / deep * channels + tap.i3), x) : 0;
}
TW_KERNEL_BY_ELEMENT(im2col_3d)

// The place, of `count`, in which a tap of the kernel lies on that pixel; or -1.
static int64_t place_reaching(const tw_operand *node, int axis, int64_t pixel, int64_t tap, int64_t count) {
    const int64_t start = pixel - reached(node, axis, 2, 0, tap), stride = node->params[axis];
    return start >= 0 && start % stride == 0 && start / stride < count ? start / stride : -1;
}

// A pixel gets the sum of the columns' elements that IM2COL would copy it to.
static float im2col_back(const tw_operand *node, tw_place at, int64_t x) {
    const tw_operand *columns = node->src[0], *kernel = node->src[1];
    const bool is_2d = node->params[6];
    const int64_t width = kernel->ne[0], height = is_2d ? kernel->ne[1] : 1, channel = is_2d ? at.i2 : at.i1;
    float sum = 0;
    for (int64_t down = 0; down < height; down++) {
        const int64_t line = is_2d ? place_reaching(node, 1, at.i1, down, columns->ne[2]) : at.i2;
        for (int64_t tap = 0; line >= 0 && tap < width; tap++) {
            const int64_t place = place_reaching(node, 0, x, tap, columns->ne[1]);
            if (place >= 0) {
                sum += tw_get(tw_row_at(columns, place, line, at.i3), (channel * height + down) * width + tap);
            }
        }
    }
    return sum;
}
TW_KERNEL_BY_ELEMENT(im2col_back)

// Each column holds a window for each channel. The windows start a stride apart, and add up where they overlap.
static float col2im(const tw_operand *node, tw_place at, int64_t i) {
    const tw_operand *columns = node->src[0];
    const int64_t stride = node->params[0], window = columns->ne[0] / node->params[1], x = i + node->params[2];
    float sum = 0;
    for (int64_t place = TW_MIN(x / stride, columns->ne[1] - 1); place >= 0 && x - place * stride < window; place--) {
        sum += tw_get(tw_row_at(columns, place, 0, 0), at.i1 * window + x - place * stride);
    }
    return sum;
}
TW_KERNEL_BY_ELEMENT(col2im)
