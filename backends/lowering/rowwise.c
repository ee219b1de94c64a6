// Ops in which a thread group shares a row.
#include <math.h>

#include "backends/lowering/builder.h"

// A thread group that is larger than a subgroup needs barriers, which pay only if there are too few rows to fill the
// device.
static uint32_t threads_for_row(const tw_builder *builder, const tw_tensor *rows) {
    const bool are_few = tw_rows(rows) < (int64_t)builder->traits->units * 32;
    return tw_thread_group_size(tw_parts(rows->ne[0], TW_ITEMS_PER_THREAD),
                                are_few ? TW_WIDE_THREADS : builder->traits->lanes);
}

void tw_lower_rows(tw_builder *builder) {
    const tw_tensor *source = tw_source(builder, tw_step_node(builder, 0), 0);
    tw_launch *launch = tw_add_node_launch(builder, TW_KERNEL_ROWS);
    if (builder->step->fusion == TW_FUSED_NORM) {
        tw_bind(builder, launch, TW_RESULT, tw_step_result(builder));
        tw_bind(builder, launch, TW_NORM_FACTOR, tw_step_term(builder, 1));
        tw_bind(builder, launch, TW_NORM_ADDEND, tw_step_term(builder, 2));
    }
    tw_share_rows(builder, launch, source, threads_for_row(builder, source));
}

void tw_lower_gradient(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder);
    tw_share_rows(builder, tw_add_node_launch(builder, TW_KERNEL_GRADIENT), node, threads_for_row(builder, node));
}

// SUM and CROSS_ENTROPY_LOSS add up each row, and then the rows.
void tw_lower_total(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder), *source = tw_source(builder, node, 0);
    const tw_tensor parts = tw_scratch_tensor(builder, TW_TYPE_F32, 1, source->ne[1], source->ne[2], source->ne[3]);
    const bool is_sum = node->op == TW_OP_SUM;
    tw_launch *launch = tw_add_node_launch(builder, is_sum ? TW_KERNEL_ROWS : TW_KERNEL_GRADIENT);
    launch->arguments.op = is_sum ? TW_OP_SUM_ROWS : node->op;
    tw_bind(builder, launch, TW_RESULT, &parts);
    tw_share_rows(builder, launch, source, threads_for_row(builder, source));
    tw_next_phase(builder);

    tw_tensor row = parts;
    memcpy(row.ne, (int64_t[]){tw_rows(source), 1, 1, 1}, sizeof row.ne);
    launch = tw_add_launch(builder, TW_KERNEL_ROWS, TW_OP_SUM_ROWS, node);
    tw_bind(builder, launch, TW_RESULT, node);
    tw_bind(builder, launch, 1, &row);
    tw_share_rows(builder, launch, &row, threads_for_row(builder, &row));
}

void tw_lower_matches(tw_builder *builder) {
    const tw_tensor *source = tw_source(builder, tw_step_result(builder), 0);
    tw_launch *launch = tw_add_node_launch(builder, TW_KERNEL_MATCHES);
    tw_share_rows(builder, launch, source, tw_thread_group_size(source->ne[0], TW_WIDE_THREADS));
    tw_set_workgroups(builder, launch, 1);
}

// Groups of channels are filled in turn, so the last ones may be short or left out.
void tw_lower_group_norm(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder);
    tw_launch *launch = tw_add_node_launch(builder, TW_KERNEL_GROUP_NORM);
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
    tw_launch *launch = tw_add_node_launch(builder, TW_KERNEL_ROPE);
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

// A thread group takes one row of the states through all the tokens.
static tw_launch *add_recurrence(tw_builder *builder, tw_gpu_kernel kernel, int64_t depth, const tw_tensor *inputs) {
    const tw_tensor rows = {.ne = {depth, inputs->ne[0], inputs->ne[1], inputs->ne[3]}};
    tw_launch *launch = tw_add_node_launch(builder, kernel);
    tw_share_rows(builder, launch, &rows,
                  tw_thread_group_size(tw_parts(depth, TW_ITEMS_PER_THREAD), builder->traits->lanes));
    launch->work = (uint64_t)tw_times((int64_t)launch->work, inputs->ne[2]);
    return launch;
}

void tw_lower_scan(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder);
    add_recurrence(builder, TW_KERNEL_SCAN, tw_source(builder, node, 0)->ne[0], tw_source(builder, node, 1));
}

void tw_lower_delta_net(tw_builder *builder) {
    const tw_tensor *values = tw_source(builder, tw_step_result(builder), 2);
    add_recurrence(builder, TW_KERNEL_DELTA_NET, values->ne[0], values);
}

// The sources have the tokens of all sequences in one dimension, and the result has the sequences' states after them.
void tw_lower_linear_attention(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder);
    const int64_t *ne = tw_source(builder, node, 0)->ne, sequences = (node->ne[1] - ne[2]) / ne[0];
    tw_launch *launch = add_recurrence(builder, TW_KERNEL_LINEAR_ATTENTION, ne[0],
                                       &(tw_tensor){.ne = {ne[0], ne[1], ne[2] / sequences, sequences}});
    // Which source each operand is, from TW_LINEAR_QUERIES on.
    static const int WKV6[] = {2, 0, 1, 4, 5, 3, 6}, WKV7[] = {0, 2, 3, 1, 6, 4, 5}, GATED[] = {2, 0, 1, 3, 4, 5, 6};
    const int *slots = node->op == TW_OP_RWKV_WKV6 ? WKV6 : node->op == TW_OP_RWKV_WKV7 ? WKV7 : GATED;
    for (uint32_t i = 0; i < TW_COUNT(GATED); i++) {
        tw_bind(builder, launch, TW_LINEAR_QUERIES + i, tw_source(builder, node, slots[i]));
    }
}
