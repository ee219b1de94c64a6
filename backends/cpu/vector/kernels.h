// Which jobs get a vector kernel.
#pragma once

#include "backends/cpu/vector/attention.h"
#include "backends/cpu/vector/matmul.h"
#include "backends/cpu/vector/products.h"
#include "backends/cpu/vector/recurrent.h"
#include "backends/cpu/vector/rows.h"

static bool is_float(const tw_operand *tensor) {
    return tensor->type == TW_TYPE_F32 || tensor->type == TW_TYPE_F16 || tensor->type == TW_TYPE_BF16;
}

static bool has_packed_floats(const tw_operand *tensor) {
    return tensor->type == TW_TYPE_F32 && tensor->nb[0] == sizeof(float);
}

static bool is_conversion(const tw_operand *node) {
    const tw_operand *source = node->src[0];
    return is_float(node) && is_float(source) && node->type != source->type && node->ne[0] == source->ne[0];
}

static void assign(tw_job *job, int threads) {
    const tw_operand *node = job->nodes[0];
    tw_kernel *const plain = job->kernel;
    if (plain == tw_cpu_matmul || plain == tw_cpu_gated_matmul) {
        assign_matmul(job, threads);
    } else if (plain == tw_cpu_flash_attention) {
        assign_attention(job);
    } else if (plain == tw_cpu_ssm_conv && has_packed_floats(node->src[0]) && has_packed_floats(node->src[1])) {
        job->kernel = ssm_conv;
        job->tasks = divide_up(node->ne[0], LANES) * node->ne[2];
    } else if (plain == tw_cpu_concat && node->type == TW_TYPE_F32 && node->params[0] == 0) {
        job->kernel = join_rows;
        job->tasks = divide_up(node->ne[1], JOINED_ROWS) * node->ne[2] * node->ne[3];
    } else {
        assign_product(job);
    }
    const struct {
        tw_kernel *plain, *vector;
        bool fits;
    } REPLACEMENTS[] = {
        {tw_cpu_arithmetic, arithmetic, true},
        {tw_cpu_unary, unary, true},
        {tw_cpu_gated_unit, gated_unit, true},
        {tw_cpu_norm, norm, true},
        {tw_cpu_ssm_scan, ssm_scan, true},
        {tw_cpu_delta_net, delta_net, plain == tw_cpu_delta_net && node->src[0]->ne[0] <= WIDEST_STATE},
        {tw_cpu_rope, rope, true},
        {tw_cpu_linear_attention, linear_attention, true},
        {tw_cpu_soft_max, soft_max, node->type == TW_TYPE_F32 && node->nb[0] == sizeof(float)},
        {tw_cpu_copy, convert, plain == tw_cpu_copy && is_conversion(node)},
        {tw_cpu_set_rows, set_rows, node->type == TW_TYPE_F16},
    };
    for (size_t i = 0; i < TW_COUNT(REPLACEMENTS); i++) {
        job->kernel = plain == REPLACEMENTS[i].plain && REPLACEMENTS[i].fits ? REPLACEMENTS[i].vector : job->kernel;
    }
}
