// Linear algebra other than matmuls.
#include "backends/cpu/kernels/kernels.h"

// The sum over all rows of the outer product of the two sources' rows.
void tw_cpu_outer_product(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *left = node->src[0], *right = node->src[1];
    const tw_place at = tw_place_of(node, task);
    float *sums = memset(tw_row_of(node, at).data, 0, (size_t)node->ne[0] * sizeof(float));
    for (int64_t row = 0; row < left->ne[1]; row++) {
        tw_add_scaled(sums, tw_shared_row(left, row, node, at), node->ne[0],
                      tw_get(tw_row_at(right, row, at.i2, at.i3), at.i1));
    }
}

// Solves triangle * result = targets by forward substitution. Only the lower triangle is read.
void tw_cpu_solve_triangle(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const int64_t width = node->ne[0];
    for (tw_place at = {0, task % node->ne[2], task / node->ne[2]}; at.i1 < node->ne[1]; at.i1++) {
        const tw_row factors = tw_row_of(node->src[0], at);
        float *solved =
            memmove(tw_row_of(node, at).data, tw_row_of(node->src[1], at).data, (size_t)width * sizeof(float));
        for (int64_t earlier = 0; earlier < at.i1; earlier++) {
            tw_add_scaled(solved, tw_row_at(node, earlier, at.i2, at.i3), width, -tw_get(factors, earlier));
        }
        for (int64_t i = 0; i < width; i++) {
            solved[i] /= tw_get(factors, at.i1);
        }
    }
}
