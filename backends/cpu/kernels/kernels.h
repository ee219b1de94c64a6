// The definition of each op. A task is a row of the result, unless the kernel has a tw_task_count of its own.
// core/rules has checked how the shapes fit together, and backends/coverage.c the types.
#pragma once

#include "backends/cpu/job.h"

// elementwise.c
tw_kernel tw_cpu_arithmetic, tw_cpu_add_id, tw_cpu_unary, tw_cpu_gated_unit, tw_cpu_diagonal_mask, tw_cpu_arange,
    tw_cpu_timestep_embedding;
float tw_cpu_softplus(float x);
float tw_cpu_gate(const tw_operand *unit, float gate, float value);

// reduction.c
tw_kernel tw_cpu_norm, tw_cpu_group_norm, tw_cpu_row_total, tw_cpu_argmax, tw_cpu_rank;
tw_task_count tw_cpu_count_groups;

// movement.c
tw_kernel tw_cpu_copy, tw_cpu_repeat, tw_cpu_concat, tw_cpu_pad, tw_cpu_accumulate, tw_cpu_get_rows, tw_cpu_set_rows;
tw_task_count tw_cpu_count_one, tw_cpu_count_matrices;

// matrix.c
tw_kernel tw_cpu_product, tw_cpu_gated_product;
tw_task_count tw_cpu_count_tiles;

// attention.c
tw_kernel tw_cpu_soft_max, tw_cpu_flash_attention;

// rope.c
tw_kernel tw_cpu_rope, tw_cpu_rope_into_rows;

// image.c
tw_kernel tw_cpu_im2col, tw_cpu_pool, tw_cpu_upscale;

// recurrent.c
tw_kernel tw_cpu_ssm_conv, tw_cpu_ssm_scan;
tw_task_count tw_cpu_count_heads;
