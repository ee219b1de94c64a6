// Ops in which a thread computes an element of the result by itself, or one small problem.
#include <math.h>

#include "backends/lowering/builder.h"

// `reads` is about how many elements an item reads.
static tw_launch *add_items(tw_builder *builder, tw_gpu_kernel kernel, int64_t width, const tw_tensor *rows,
                            int64_t reads) {
    tw_launch *launch = tw_add_node_launch(builder, kernel);
    tw_share_items(builder, launch, width, rows);
    launch->work = (uint64_t)tw_times((int64_t)launch->work, TW_MAX(reads, 1));
    return launch;
}

static tw_launch *add_elements(tw_builder *builder, tw_gpu_kernel kernel, int64_t reads) {
    const tw_tensor *node = tw_step_result(builder);
    return add_items(builder, kernel, node->ne[0], node, reads);
}

static const tw_tensor *source(const tw_builder *builder, int slot) {
    return tw_source(builder, tw_step_result(builder), slot);
}

// A gated unit's single source holds the gates and then the values in each row, or the reverse if parameter 1 is set.
void tw_lower_elementwise(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder);
    tw_launch *launch = add_elements(builder, TW_KERNEL_ELEMENTWISE, 1);
    if (tw_op_is_gated_unit(node->op) && !source(builder, 1)) {
        tw_tensor half = *source(builder, 0);
        half.ne[0] = node->ne[0];
        tw_bind(builder, launch, node->params[1] ? 2 : 1, &half);
        half.offset += (uint64_t)half.ne[0] * half.nb[0];
        tw_bind(builder, launch, node->params[1] ? 1 : 2, &half);
    }
}

void tw_lower_gather(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder), *first = source(builder, 0);
    add_elements(builder, TW_KERNEL_GATHER,
                 node->op == TW_OP_GET_ROWS_BACK ? first->ne[1] : tw_elements(first) / tw_elements(node));
}

static float zoom(const tw_tensor *node, const tw_tensor *image, int dim) {
    const int64_t from = image->ne[dim], to = node->ne[dim];
    const bool by_corners = node->params[0] & TW_SCALE_ALIGN_CORNERS && dim < 2 && from > 1 && to > 1;
    return (float)(to - by_corners) / (float)(from - by_corners);
}

static int64_t window_of(const tw_builder *builder, const tw_tensor *node) {
    const tw_tensor *image = source(builder, node->op == TW_OP_POOL_2D_BACK);
    const int64_t across = TW_MIN(node->params[1], image->ne[0]), down = TW_MIN(node->params[2], image->ne[1]);
    switch (node->op) {
    case TW_OP_POOL_1D:
        return across;
    case TW_OP_POOL_2D:
        return across * down;
    case TW_OP_POOL_2D_BACK:
        return tw_times(across * down, tw_parts(across, node->params[3]) * tw_parts(down, node->params[4]));
    case TW_OP_UPSCALE:
        return 4 * tw_parts(image->ne[0], node->ne[0]) * tw_parts(image->ne[1], node->ne[1]);
    case TW_OP_SSM_CONV:
        return source(builder, 1)->ne[0];
    default:
        return 1;
    }
}

void tw_lower_windows(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder);
    tw_launch *launch = add_elements(builder, TW_KERNEL_WINDOWS, window_of(builder, node));
    for (int dim = 0; node->op == TW_OP_UPSCALE && dim < TW_MAX_DIMS; dim++) {
        tw_set_float_extra(launch, TW_EXTRA_ZOOM + (size_t)dim, zoom(node, source(builder, 0), dim));
    }
}

static int64_t taps_of(const tw_builder *builder, const tw_tensor *node) {
    const tw_tensor *kernel = source(builder, node->op == TW_OP_IM2COL_BACK);
    switch (node->op) {
    case TW_OP_IM2COL_3D:
        return 1;
    case TW_OP_IM2COL_BACK:
        return kernel->ne[0] * kernel->ne[1];
    case TW_OP_CONV_3D:
        return tw_elements(kernel) / node->params[11];
    case TW_OP_CONV_TRANSPOSE_1D:
        return tw_elements(kernel) / node->ne[1];
    case TW_OP_COL2IM_1D:
        return kernel->ne[0] / node->ne[1];
    default:
        return tw_elements(kernel) / node->ne[2];
    }
}

void tw_lower_convolution(tw_builder *builder) {
    add_elements(builder, TW_KERNEL_CONVOLUTION, taps_of(builder, tw_step_result(builder)));
}

void tw_lower_product(tw_builder *builder) {
    const tw_tensor *first = source(builder, 0);
    const bool is_outer = tw_step_result(builder)->op == TW_OP_OUT_PROD;
    tw_launch *launch = add_elements(builder, TW_KERNEL_PRODUCT, (is_outer ? 1 : first->ne[0]) * first->ne[1]);
    tw_bind_wide(builder, launch, 1, first);
    tw_bind_wide(builder, launch, 2, source(builder, 1));
}

void tw_lower_hyper(tw_builder *builder) {
    add_elements(builder, TW_KERNEL_HYPER, source(builder, tw_step_result(builder)->op == TW_OP_DSV4_HC_POST)->ne[1]);
}

void tw_lower_optimizer(tw_builder *builder) {
    add_elements(builder, TW_KERNEL_OPTIMIZER, 1);
}

void tw_lower_solve_triangle(tw_builder *builder) {
    const int64_t *ne = tw_step_result(builder)->ne;
    add_items(builder, TW_KERNEL_SERIAL, ne[0], &(tw_tensor){.ne = {1, 1, ne[2], ne[3]}}, tw_times(ne[1], ne[1]));
}

void tw_lower_hyper_mix(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder);
    add_items(builder, TW_KERNEL_SERIAL, node->ne[2], &(tw_tensor){.ne = {1, 1, 1, 1}},
              tw_times(node->ne[0] * node->ne[1], node->params[1]));
}

void tw_lower_top_k_mask(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder), *blocks = source(builder, 3), *extra = source(builder, 4);
    tw_launch *fill = tw_add_launch(builder, TW_KERNEL_ELEMENTWISE, TW_OP_FILL, node);
    memcpy(fill->arguments.params, &(float){-INFINITY}, sizeof(float));
    tw_bind(builder, fill, TW_RESULT, node);
    tw_bind(builder, fill, 1, node);
    tw_share_items(builder, fill, node->ne[0], node);
    tw_next_phase(builder);
    const int64_t picked = tw_times(source(builder, 1)->ne[0], blocks ? blocks->ne[0] : 1);
    add_items(builder, TW_KERNEL_KEEP_CELLS, picked + (extra ? extra->ne[0] : 0), node, 1);
}
