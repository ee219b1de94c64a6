// Ops whose rows are independent, and which take one kernel each.
#include <math.h>

#include "backends/lowering/builder.h"

static tw_launch *add_node_launch(tw_builder *builder, tw_gpu_kernel kernel) {
    const tw_tensor *node = tw_step_node(builder, 0);
    tw_launch *launch = tw_add_launch(builder, kernel, node->op, node);
    tw_bind_node(builder, launch, node);
    return launch;
}

// A gated unit's single source holds the gates and then the values in each row, or the reverse if parameter 1 is set.
void tw_lower_elementwise(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder);
    tw_launch *launch = add_node_launch(builder, TW_KERNEL_ELEMENTWISE);
    if (tw_op_is_gated_unit(node->op) && !tw_source(builder, node, 1)) {
        tw_tensor half = *tw_source(builder, node, 0);
        half.ne[0] = node->ne[0];
        tw_bind(builder, launch, node->params[1] ? 2 : 1, &half);
        half.offset += (uint64_t)half.ne[0] * half.nb[0];
        tw_bind(builder, launch, node->params[1] ? 1 : 2, &half);
    }
    tw_share_items(builder, launch, node->ne[0], node);
}

// A thread group that is larger than a subgroup needs barriers, which pay only if there are too few rows to fill the
// device.
static uint32_t threads_for_row(const tw_builder *builder, const tw_tensor *rows) {
    const bool are_few = tw_rows(rows) < (int64_t)builder->traits->units * 32;
    return tw_thread_group_size(tw_parts(rows->ne[0], TW_ITEMS_PER_THREAD),
                                are_few ? TW_WIDE_THREADS : builder->traits->lanes);
}

void tw_lower_rows(tw_builder *builder) {
    const tw_tensor *source = tw_source(builder, tw_step_node(builder, 0), 0);
    tw_launch *launch = add_node_launch(builder, TW_KERNEL_ROWS);
    if (builder->step->fusion == TW_FUSED_NORM) {
        tw_bind(builder, launch, TW_RESULT, tw_step_result(builder));
        tw_bind(builder, launch, TW_NORM_FACTOR, tw_step_term(builder, 1));
        tw_bind(builder, launch, TW_NORM_ADDEND, tw_step_term(builder, 2));
    }
    tw_share_rows(builder, launch, source, threads_for_row(builder, source));
}

// Groups of channels are filled in turn, so the last ones may be short or left out.
void tw_lower_group_norm(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder);
    tw_launch *launch = add_node_launch(builder, TW_KERNEL_GROUP_NORM);
    tw_share_rows(builder, launch, node, tw_thread_group_size(node->ne[0], TW_WIDE_THREADS));
    tw_set_workgroups(builder, launch, tw_parts(node->ne[2], tw_parts(node->ne[2], node->params[0])) * node->ne[3]);
}

void tw_lower_sort(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder), *source = tw_source(builder, node, 0);
    const int64_t width = source->ne[0];
    tw_tensor keys[2];
    for (int i = 0; i < 2; i++) {
        const bool is_needed = width > TW_SORT_SPAN << i;
        keys[i] = tw_scratch_tensor(builder, TW_TYPE_I64, is_needed ? width : 0, node->ne[1], node->ne[2], node->ne[3]);
    }
    for (int64_t pass = 0, sorted = TW_SORT_SPAN;; pass++, sorted *= 2) {
        tw_launch *launch = tw_add_launch(builder, TW_KERNEL_SORT, node->op, node);
        tw_bind(builder, launch, TW_RESULT, sorted >= width ? node : &keys[pass % 2]);
        tw_bind(builder, launch, 1, pass ? &keys[1 - pass % 2] : source);
        tw_share_items(builder, launch, width, source);
        launch->work = (uint64_t)tw_times((int64_t)launch->work, 32);
        launch->arguments.extras[TW_EXTRA_SORTED] = (uint32_t)(sorted / 2);
        if (sorted >= width) {
            return;
        }
        tw_next_phase(builder);
    }
}

// The pair that turns that often over the context that the model was trained on.
static float pair_turning(const tw_tensor *node, int turns_param) {
    const float context = (float)node->params[TW_ROPE_CONTEXT], turns = tw_node_float(node, turns_param);
    return (float)node->params[TW_ROPE_DIMS] * logf(context / (turns * 2 * (float)M_PI)) /
           (2 * logf(tw_node_float(node, TW_ROPE_BASE)));
}

static void set_rope_extras(tw_launch *launch, const tw_tensor *node) {
    const float dims = (float)node->params[TW_ROPE_DIMS];
    float magnitude = tw_node_float(node, TW_ROPE_MAGNITUDE);
    if (tw_node_float(node, TW_ROPE_BLEND) != 0) {
        const float first = pair_turning(node, TW_ROPE_FAST_TURNS), last = pair_turning(node, TW_ROPE_SLOW_TURNS);
        const bool is_exact = node->params[TW_ROPE_EXACT_BOUNDS];
        tw_set_float_extra(launch, TW_EXTRA_ROPE_FIRST, fmaxf(is_exact ? first : floorf(first), 0));
        tw_set_float_extra(launch, TW_EXTRA_ROPE_LAST, fminf(is_exact ? last : ceilf(last), dims - 1));
        magnitude *= 1 + 0.1f * logf(1 / tw_node_float(node, TW_ROPE_COMPRESSION));
    }
    tw_set_float_extra(launch, TW_EXTRA_ROPE_MAGNITUDE, magnitude);
    // The ratio is rounded first, as on the CPU, so that devices which share a model agree on far positions.
    tw_set_float_extra(launch, TW_EXTRA_ROPE_DECAY, log2f(powf(tw_node_float(node, TW_ROPE_BASE), -2 / dims)));
}

void tw_lower_rope(tw_builder *builder) {
    const tw_tensor *node = tw_step_node(builder, 0);
    const int64_t pairs = node->params[TW_ROPE_DIMS] / (node->params[TW_ROPE_MODE] == TW_ROPE_VISION ? 1 : 2);
    tw_launch *launch = add_node_launch(builder, TW_KERNEL_ROPE);
    set_rope_extras(launch, node);
    if (builder->step->fusion == TW_FUSED_ROPE) {
        const tw_tensor *table = tw_step_result(builder);
        tw_tensor heads = *table;
        memcpy(heads.ne, (int64_t[]){node->ne[0], node->ne[1], table->ne[1], 1}, sizeof heads.ne);
        heads.nb[1] = table->nb[0] * (uint64_t)node->ne[0];
        heads.nb[2] = table->nb[1];
        tw_bind(builder, launch, TW_RESULT, &heads);
        tw_bind(builder, launch, TW_ROPE_ROWS, tw_source(builder, table, 1));
    }
    tw_share_items(builder, launch, node->ne[0] - pairs, node);
}

static float zoom(const tw_tensor *node, const tw_tensor *image, int dim) {
    const int64_t from = image->ne[dim], to = node->ne[dim];
    const bool by_corners = node->params[0] & TW_SCALE_ALIGN_CORNERS && dim < 2 && from > 1 && to > 1;
    return (float)(to - by_corners) / (float)(from - by_corners);
}

// The elements that are read for one of the result, about.
static int64_t window_of(const tw_builder *builder, const tw_tensor *node) {
    const tw_tensor *source = tw_source(builder, node, 0);
    switch (node->op) {
    case TW_OP_POOL_2D:
        return TW_MIN(node->params[1], source->ne[0]) * TW_MIN(node->params[2], source->ne[1]);
    case TW_OP_UPSCALE:
        return 4 * tw_parts(source->ne[0], node->ne[0]) * tw_parts(source->ne[1], node->ne[1]);
    case TW_OP_SSM_CONV:
        return tw_source(builder, node, 1)->ne[0];
    default:
        return 1;
    }
}

void tw_lower_windows(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder);
    tw_launch *launch = add_node_launch(builder, TW_KERNEL_WINDOWS);
    for (int dim = 0; node->op == TW_OP_UPSCALE && dim < TW_MAX_DIMS; dim++) {
        tw_set_float_extra(launch, TW_EXTRA_ZOOM + (size_t)dim, zoom(node, tw_source(builder, node, 0), dim));
    }
    tw_share_items(builder, launch, node->ne[0], node);
    launch->work = (uint64_t)tw_times((int64_t)launch->work, window_of(builder, node));
}

// A thread group takes one row of the states through all the tokens.
static void add_recurrence(tw_builder *builder, tw_gpu_kernel kernel, int64_t depth, const tw_tensor *inputs) {
    const tw_tensor rows = {.ne = {depth, inputs->ne[0], inputs->ne[1], inputs->ne[3]}};
    tw_launch *launch = add_node_launch(builder, kernel);
    tw_share_rows(builder, launch, &rows,
                  tw_thread_group_size(tw_parts(depth, TW_ITEMS_PER_THREAD), builder->traits->lanes));
    launch->work = (uint64_t)tw_times((int64_t)launch->work, inputs->ne[2]);
}

void tw_lower_scan(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder);
    add_recurrence(builder, TW_KERNEL_SCAN, tw_source(builder, node, 0)->ne[0], tw_source(builder, node, 1));
}

void tw_lower_delta_net(tw_builder *builder) {
    const tw_tensor *values = tw_source(builder, tw_step_result(builder), 2);
    add_recurrence(builder, TW_KERNEL_DELTA_NET, values->ne[0], values);
}
