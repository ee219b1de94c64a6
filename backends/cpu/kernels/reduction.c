// Ops that add up or rank the elements of rows. Sums are kept in double precision.
#include "backends/cpu/kernels/kernels.h"

static double sum_of(tw_row row, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += tw_get(row, i);
    }
    return sum;
}

static double squared_distance(tw_row row, int64_t count, float centre) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        const float distance = tw_get(row, i) - centre;
        sum += distance * distance;
    }
    return sum;
}

static void emit_normalized(const tw_job *job, tw_place at, float centre, float scale) {
    const tw_operand *source = job->nodes[0]->src[0];
    const tw_row row = tw_row_of(source, at);
    const tw_epilogue epilogue = tw_epilogue_at(job, at);
    for (int64_t i = 0; i < source->ne[0]; i++) {
        tw_emit(&epilogue, i, (tw_get(row, i) - centre) * scale);
    }
}

float tw_cpu_norm_scale(const tw_operand *node, double squares) {
    const float epsilon = tw_float_param(node, 0);
    return 1 / (node->op == TW_OP_L2_NORM ? fmaxf(sqrtf((float)squares), epsilon)
                                          : sqrtf((float)(squares / (double)node->ne[0]) + epsilon));
}

// NORM, RMS_NORM and L2_NORM.
void tw_cpu_norm(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const tw_row row = tw_row_of(node->src[0], at);
    const int64_t width = node->ne[0];
    const float centre = node->op == TW_OP_NORM ? (float)(sum_of(row, width) / (double)width) : 0;
    emit_normalized(job, at, centre, tw_cpu_norm_scale(node, squared_distance(row, width, centre)));
}

static int64_t channels_per_group(const tw_operand *node) {
    return (node->ne[2] + node->params[0] - 1) / node->params[0];
}

// Groups are filled in turn, so the last ones may be short or left out.
int64_t tw_cpu_count_groups(const tw_operand *node) {
    return (node->ne[2] + channels_per_group(node) - 1) / channels_per_group(node) * node->ne[3];
}

void tw_cpu_group_norm(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const int64_t channel = task / node->ne[3] * channels_per_group(node), width = node->ne[0];
    const int64_t first = (task % node->ne[3] * node->ne[2] + channel) * node->ne[1];
    const int64_t end = first + TW_MIN(channels_per_group(node), node->ne[2] - channel) * node->ne[1];
    const double elements = (double)((end - first) * width);
    double sum = 0, squares = 0;
    for (int64_t row = first; row < end; row++) {
        sum += sum_of(tw_row_of(node->src[0], tw_place_of(node, row)), width);
    }
    const float centre = (float)(sum / elements);
    for (int64_t row = first; row < end; row++) {
        squares += squared_distance(tw_row_of(node->src[0], tw_place_of(node, row)), width, centre);
    }
    const float scale = 1 / sqrtf((float)(squares / elements) + tw_float_param(node, 1));
    for (int64_t row = first; row < end; row++) {
        emit_normalized(job, tw_place_of(node, row), centre, scale);
    }
}

// SUM_ROWS and MEAN.
void tw_cpu_row_total(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const int64_t width = node->src[0]->ne[0];
    const double sum = sum_of(tw_row_of(node->src[0], at), width);
    tw_set(tw_row_of(node, at), 0, (float)(node->op == TW_OP_MEAN ? sum / (double)width : sum));
}

void tw_cpu_total(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *source = node->src[0];
    double sum = 0;
    for (int64_t row = 0; source->ne[0] && row < tw_row_count(source); row++) {
        sum += sum_of(tw_row_of(source, tw_place_of(source, row)), source->ne[0]);
    }
    tw_set(tw_row_at(node, task, 0, 0), 0, (float)sum);
}

void tw_cpu_matches(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *first = node->src[0];
    int64_t count = 0;
    for (int64_t row = 0; first->ne[0] && row < tw_row_count(first); row++) {
        const tw_place at = tw_place_of(first, row);
        for (int64_t i = 0; i < first->ne[0]; i++) {
            count += tw_get_integer(tw_row_of(first, at), i) == tw_get_integer(tw_row_of(node->src[1], at), i);
        }
    }
    memcpy(tw_row_at(node, task, 0, 0).data, &count, sizeof count);
}

float tw_cpu_log_sum_exp(tw_row row, int64_t count) {
    float peak = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        peak = fmaxf(peak, tw_get(row, i));
    }
    double total = 0;
    for (int64_t i = 0; i < count; i++) {
        total += expf(tw_get(row, i) - peak);
    }
    return peak + logf((float)total);
}

void tw_cpu_cumulative_sum(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const tw_row result = tw_row_of(node, at), row = tw_row_of(node->src[0], at);
    double sum = 0;
    for (int64_t i = 0; i < node->ne[0]; i++) {
        sum += tw_get(row, i);
        tw_set(result, i, (float)sum);
    }
}

// Of equal values the last wins, as on ggml's CPU.
void tw_cpu_argmax(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    int32_t *positions = (int32_t *)tw_row_at(node, task, 0, 0).data;
    for (int64_t i1 = 0; i1 < node->ne[0]; i1++) {
        const tw_row row = tw_row_at(node->src[0], i1, 0, 0);
        int32_t best = 0;
        for (int32_t i = 1; i < node->src[0]->ne[0]; i++) {
            best = tw_get(row, i) >= tw_get(row, best) ? i : best;
        }
        positions[i1] = best;
    }
}

// A heap of positions in a row, with the one that ranks last on top.
typedef struct {
    int32_t *positions;
    tw_row row;
    bool ascending;
} ranking;

static bool ranks_after(const ranking *heap, int32_t a, int32_t b) {
    const float x = tw_get(heap->row, a), y = tw_get(heap->row, b);
    return x == y ? a > b : (x > y) == heap->ascending;
}

// Puts `position` into the hole, or as far below it as it belongs.
static void sink(const ranking *heap, int64_t size, int64_t hole, int32_t position) {
    for (int64_t child; (child = 2 * hole + 1) < size; hole = child) {
        child += child + 1 < size && ranks_after(heap, heap->positions[child + 1], heap->positions[child]);
        if (!ranks_after(heap, heap->positions[child], position)) {
            break;
        }
        heap->positions[hole] = heap->positions[child];
    }
    heap->positions[hole] = position;
}

// ARGSORT, and TOP_K, which is the start of a descending one. Equal values keep their order.
void tw_cpu_rank(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const ranking heap = {(int32_t *)tw_row_of(node, at).data, tw_row_of(node->src[0], at),
                          node->op == TW_OP_ARGSORT && node->params[0] == 0};
    const int32_t kept = (int32_t)node->ne[0];
    for (int32_t i = kept - 1; i >= 0; i--) {
        sink(&heap, kept, i, i);
    }
    for (int32_t i = kept; i < node->src[0]->ne[0]; i++) {
        if (ranks_after(&heap, heap.positions[0], i)) {
            sink(&heap, kept, 0, i);
        }
    }
    for (int32_t size = kept - 1; size > 0; size--) {
        const int32_t displaced = heap.positions[size];
        heap.positions[size] = heap.positions[0];
        sink(&heap, size, 0, displaced);
    }
}
