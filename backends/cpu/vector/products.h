// Other ops that are matmuls of floats at heart. A task makes one strip of the elements of some rows of the result.
#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/vector/floats.h"

#define PRODUCT_ROWS 128  // of the result, in a task
#define PRODUCT_DEPTH 128 // columns of a strip that are made at a time
#define LONGEST_KEY 512   // that the indexer takes here

typedef struct {
    int64_t first;      // element
    int64_t row, count; // among `rows`
    int64_t rest;       // what else tells the tasks apart
} product_task;

static int64_t count_product_tasks(const tw_operand *node, int64_t rows) {
    return divide_up(node->ne[0], STRIP) * divide_up(rows, PRODUCT_ROWS) * (tw_row_count(node) / rows);
}

static product_task find_product_task(const tw_operand *node, int64_t rows, int64_t task) {
    const int64_t strips = divide_up(node->ne[0], STRIP), batches = divide_up(rows, PRODUCT_ROWS);
    const int64_t row = task / strips % batches * PRODUCT_ROWS;
    return (product_task){task % strips * STRIP, row, TW_MIN(PRODUCT_ROWS, rows - row), task / strips / batches};
}

// ---- OUT_PROD

static void outer_product(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *left = node->src[0], *right = node->src[1];
    const product_task own = find_product_task(node, node->ne[1], task);
    const tw_place at = {0, own.rest % node->ne[2], own.rest / node->ne[2]};
    const int64_t stride = (int64_t)(right->nb[1] / sizeof(float));
    const float *inputs[PRODUCT_ROWS + 1];
    column strip[PRODUCT_DEPTH], sums[PRODUCT_ROWS + 1] = {0};
    for (int64_t i = 0; i <= own.count; i++) {
        inputs[i] = tw_block_at(tw_row_of(right, at), own.row + TW_MIN(i, own.count - 1));
    }
    for (int64_t start = 0; start < left->ne[1]; start += PRODUCT_DEPTH) {
        const int64_t depth = TW_MIN(PRODUCT_DEPTH, left->ne[1] - start);
        for (int64_t k = 0; k < depth; k++) {
            strip[k] = get_column(tw_shared_row(left, start + k, node, at), own.first, node->ne[0]);
        }
        multiply_float_strip(strip, depth, inputs, own.count, start * stride, stride, sums);
    }
    for (int64_t i = 0; i < own.count; i++) {
        put_column(tw_row_at(node, own.row + i, at.i2, at.i3), own.first, node->ne[0], sums[i]);
    }
}

// ---- CONV_2D and CONV_3D. The rows of a task are output channels, whose weights wait in the scratch as floats.

static int64_t count_outputs(const tw_operand *node) {
    return node->op == TW_OP_CONV_3D ? node->params[11] : node->ne[2];
}

static float *weights_for_output(const tw_job *job, int64_t output) {
    return (float *)job->scratch + output * tw_cpu_count_kernel_rows(job->nodes[0]) * job->nodes[0]->src[0]->ne[0];
}

static void prepare_convolution(tw_job *job, int64_t output) {
    const tw_operand *node = job->nodes[0];
    const int64_t width = node->src[0]->ne[0];
    for (int64_t index = 0; index < tw_cpu_count_kernel_rows(node); index++) {
        tw_copy_elements(tw_packed_row(weights_for_output(job, output)), index * width,
                         tw_cpu_kernel_row(node, output, index), 0, width);
    }
}

static void convolution(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const int64_t outputs = count_outputs(node), width = node->src[0]->ne[0];
    const int64_t taps = width * tw_cpu_count_kernel_rows(node);
    const int64_t per_output = node->ne[1] * (node->op == TW_OP_CONV_3D ? node->ne[2] : 1); // rows of the result
    const product_task own = find_product_task(node, outputs, task);
    const int64_t first_row = (own.rest / per_output * outputs + own.row) * per_output + own.rest % per_output;
    const tw_place at = tw_place_of(node, first_row);
    const float *weights[PRODUCT_ROWS + 1];
    column strip[PRODUCT_DEPTH], sums[PRODUCT_ROWS + 1] = {0};
    for (int64_t i = 0; i <= own.count; i++) {
        weights[i] = weights_for_output(job, own.row + TW_MIN(i, own.count - 1));
    }
    tw_row pixels = {0};
    for (int64_t start = 0; start < taps; start += PRODUCT_DEPTH) {
        const int64_t depth = TW_MIN(PRODUCT_DEPTH, taps - start);
        for (int64_t tap = start; tap < start + depth; tap++) {
            pixels = tap % width ? pixels : tw_cpu_row_under_kernel(node, at, tap / width);
            tw_cpu_load_under_tap(node, pixels, tap % width, own.first, STRIP, (float *)&strip[tap - start]);
        }
        multiply_float_strip(strip, depth, weights, own.count, start, 1, sums);
    }
    for (int64_t i = 0; i < own.count; i++) {
        put_column(tw_row_of(node, tw_place_of(node, first_row + i * per_output)), own.first, node->ne[0], sums[i]);
    }
}

// ---- LIGHTNING_INDEXER. The strip is of keys, and the rows of a task are tokens.

static void add_head_scores(const tw_operand *node, const column *keys, tw_place at, int64_t first, column *scores) {
    const tw_operand *queries = node->src[0];
    const int64_t count = TW_MIN(PRODUCT_ROWS, queries->ne[1] - first);
    const float *heads[PRODUCT_ROWS + 1];
    column dots[PRODUCT_ROWS + 1];
    for (int64_t i = 0; i <= count; i++) {
        heads[i] = (const float *)tw_row_at(queries, first + TW_MIN(i, count - 1), at.i1, at.i3).data;
        dots[i] = (column){0};
    }
    multiply_float_strip(keys, queries->ne[0], heads, count, 0, 1, dots);
    for (int64_t i = 0; i < count; i++) {
        const floats weight = splat(tw_get(tw_row_of(node->src[2], at), first + i));
        UNROLLED for (int panel = 0; panel < PANELS; panel++) {
            scores->panels[panel] = fused(larger(dots[i].panels[panel], splat(0)), weight, scores->panels[panel]);
        }
    }
}

static void lightning_indexer(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const product_task own = find_product_task(node, node->ne[1], task);
    tw_row rows[STRIP];
    column keys[LONGEST_KEY];
    for (int64_t i = 0; i < STRIP; i++) {
        rows[i] = tw_row_at(node->src[1], 0, TW_MIN(own.first + i, node->ne[0] - 1), own.rest);
    }
    transpose_strip(rows, STRIP, 0, node->src[0]->ne[0], keys);
    for (tw_place at = {own.row, 0, own.rest}; at.i1 < own.row + own.count; at.i1++) {
        column scores = get_column(tw_tiled_row(node->src[3], at), own.first, node->ne[0]);
        for (int64_t head = 0; head < node->src[0]->ne[1]; head += PRODUCT_ROWS) {
            add_head_scores(node, keys, at, head, &scores);
        }
        put_column(tw_row_of(node, at), own.first, node->ne[0], scores);
    }
}

static void assign_product(tw_job *job) {
    const tw_operand *node = job->nodes[0], *first = node->src[0];
    if (node->op == TW_OP_CONV_2D || node->op == TW_OP_CONV_3D) {
        job->prepare = prepare_convolution;
        job->preparations = count_outputs(node);
        job->scratch_size = (uint64_t)(first->ne[0] * tw_row_count(first)) * sizeof(float);
        job->kernel = convolution;
        job->tasks = count_product_tasks(node, count_outputs(node));
    } else if (node->op == TW_OP_OUT_PROD && node->src[1]->type == TW_TYPE_F32 && first->ne[1] > 1) {
        job->kernel = outer_product;
        job->tasks = count_product_tasks(node, node->ne[1]);
    } else if (node->op == TW_OP_LIGHTNING_INDEXER && first->nb[0] == sizeof(float) && first->ne[0] <= LONGEST_KEY) {
        job->kernel = lightning_indexer;
        job->tasks = count_product_tasks(node, node->ne[1]);
    }
}
