// Ops whose every element comes from other places of their sources.
#include "backends/cpu/kernels/kernels.h"

static float triangle(const tw_operand *node, tw_place at, int64_t i) {
    const int32_t kind = node->params[0];
    const bool is_kept = i == at.i1 ? !(kind & TW_TRIANGLE_STRICT) : (i < at.i1) == !!(kind & TW_TRIANGLE_LOWER);
    return is_kept ? tw_get(tw_row_of(node->src[0], at), i) : 0;
}
TW_KERNEL_BY_ELEMENT(triangle)

static float diagonal(const tw_operand *node, tw_place at, int64_t i) {
    return i == at.i1 ? tw_get(tw_row_at(node->src[0], 0, at.i2, at.i3), i) : 0;
}
TW_KERNEL_BY_ELEMENT(diagonal)

static int64_t unrolled(const tw_operand *node, int dim, int64_t i) {
    return (i - node->params[dim] + node->ne[dim]) % node->ne[dim];
}

static float roll(const tw_operand *node, tw_place at, int64_t i) {
    const tw_place from = {unrolled(node, 1, at.i1), unrolled(node, 2, at.i2), unrolled(node, 3, at.i3)};
    return tw_get(tw_row_of(node->src[0], from), unrolled(node, 0, i));
}
TW_KERNEL_BY_ELEMENT(roll)

// The margins mirror the row, without repeating its ends.
static float reflect(const tw_operand *node, tw_place at, int64_t i) {
    const int64_t last = node->src[0]->ne[0] - 1, inside = TW_MAX(i - node->params[0], node->params[0] - i);
    return tw_get(tw_row_of(node->src[0], at), TW_MIN(inside, 2 * last - inside));
}
TW_KERNEL_BY_ELEMENT(reflect)

// The image is [channels, width, height], and what hangs over its edge is zero.
static float split_windows(const tw_operand *node, tw_place at, int64_t i) {
    const tw_operand *image = node->src[0];
    const int64_t across = node->params[0], side = node->params[2];
    const int64_t x = at.i3 % across * side + at.i1, y = at.i3 / across * side + at.i2;
    return x < image->ne[1] && y < image->ne[2] ? tw_get(tw_row_at(image, x, y, 0), i) : 0;
}
TW_KERNEL_BY_ELEMENT(split_windows)

static float join_windows(const tw_operand *node, tw_place at, int64_t i) {
    const int64_t side = node->params[0], across = (node->ne[1] + side - 1) / side;
    return tw_get(tw_row_at(node->src[0], at.i1 % side, at.i2 % side, at.i2 / side * across + at.i1 / side), i);
}
TW_KERNEL_BY_ELEMENT(join_windows)

// The table has a row for each distance from a key (dimension 1) to a query (dimension 2).
static float get_relative(const tw_operand *node, tw_place at, int64_t i) {
    return tw_get(tw_row_at(node->src[0], node->ne[1] - 1 - at.i1 + at.i2, 0, 0), i);
}
TW_KERNEL_BY_ELEMENT(get_relative)

// A row of scores is a square of keys, and gets a term for each key's column and one for its line. ggml adds them to
// the first batch alone.
static float add_relative(const tw_operand *node, tw_place at, int64_t i) {
    const tw_operand *across = node->src[1], *down = node->src[2];
    const tw_place query = {at.i1 % across->ne[1], at.i1 / across->ne[1], at.i2};
    const float score = tw_get(tw_row_of(node->src[0], at), i);
    return at.i3 ? score
                 : score + tw_get(tw_row_of(across, query), i % across->ne[0]) +
                       tw_get(tw_row_of(down, query), i / across->ne[0]);
}
TW_KERNEL_BY_ELEMENT(add_relative)

static float repeat_back(const tw_operand *node, tw_place at, int64_t i) {
    const tw_operand *copies = node->src[0];
    float sum = 0;
    for (int64_t i3 = at.i3; i3 < copies->ne[3] && copies->span; i3 += node->ne[3]) {
        for (int64_t i2 = at.i2; i2 < copies->ne[2]; i2 += node->ne[2]) {
            for (int64_t i1 = at.i1; i1 < copies->ne[1]; i1 += node->ne[1]) {
                for (int64_t i0 = i; i0 < copies->ne[0]; i0 += node->ne[0]) {
                    sum += tw_get(tw_row_at(copies, i1, i2, i3), i0);
                }
            }
        }
    }
    return sum;
}
TW_KERNEL_BY_ELEMENT(repeat_back)

void tw_cpu_get_rows_back(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *ids = node->src[1];
    float *sums = memset(tw_row_at(node, task, 0, 0).data, 0, (size_t)node->ne[0] * sizeof(float));
    for (int64_t at = 0, id; at < ids->ne[0] && tw_get_index(job, tw_row_at(ids, 0, 0, 0), at, node->ne[1], &id);
         at++) {
        if (id == task) {
            tw_add_scaled(sums, tw_row_at(node->src[0], at, 0, 0), node->ne[0], 1);
        }
    }
}
