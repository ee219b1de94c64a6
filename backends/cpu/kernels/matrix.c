// MUL_MAT and MUL_MAT_ID. Weights are decoded to floats, and the inputs are used as they are, never quantized.
//
// A task is a tile: one row of weights against a few rows of input, which share the work of decoding it.
#include "backends/cpu/kernels/kernels.h"

#define TILE 16

typedef struct {
    int64_t output; // the row of weights, and the element of each row of the result
    tw_place first; // row of the result
    int64_t rows;
} tile;

// Neighbouring rows of MUL_MAT_ID have different experts.
static int64_t rows_per_tile(const tw_operand *node) {
    return node->op == TW_OP_MUL_MAT ? TILE : 1;
}

static int64_t tiles_per_matrix(const tw_operand *node) {
    return (node->ne[1] + rows_per_tile(node) - 1) / rows_per_tile(node);
}

int64_t tw_cpu_count_tiles(const tw_operand *node) {
    return node->ne[0] * tiles_per_matrix(node) * node->ne[2] * node->ne[3];
}

static tile tile_of(const tw_operand *node, int64_t task) {
    const int64_t band = task / node->ne[0], matrix = band / tiles_per_matrix(node);
    const int64_t i1 = band % tiles_per_matrix(node) * rows_per_tile(node);
    return (tile){task % node->ne[0],
                  {i1, matrix % node->ne[2], matrix / node->ne[2]},
                  TW_MIN(rows_per_tile(node), node->ne[1] - i1)};
}

static tw_place row_in(const tile *part, int64_t row) {
    return (tw_place){part->first.i1 + row, part->first.i2, part->first.i3};
}

// The row has no data if the expert is skipped.
static bool find_weights(tw_job *job, const tw_operand *node, const tile *part, tw_row *row) {
    const tw_operand *weights = node->src[0];
    int64_t expert;
    if (node->op == TW_OP_MUL_MAT) {
        *row = tw_shared_row(weights, part->output, node, part->first);
    } else if (tw_get_expert(job, tw_row_at(node->src[2], part->first.i2, 0, 0), part->first.i1, weights->ne[2],
                             &expert)) {
        *row = expert == TW_SKIPPED_ID ? (tw_row){0} : tw_row_at(weights, part->output, expert, 0);
    } else {
        return false;
    }
    return true;
}

// Adds to `sums`.
static bool multiply(tw_job *job, const tw_operand *node, const tile *part, float sums[TILE]) {
    const tw_operand *inputs = node->src[1];
    tw_row weights;
    if (!find_weights(job, node, part, &weights)) {
        return false;
    }
    const int64_t first_input = part->first.i1 % inputs->ne[1];
    for (int64_t start = 0; weights.data && start < inputs->ne[0]; start += TW_SPAN_LENGTH) {
        const int64_t length = TW_MIN(TW_SPAN_LENGTH, inputs->ne[0] - start);
        float weight_room[TW_SPAN_LENGTH], input_room[TW_SPAN_LENGTH];
        const float *decoded = tw_load(weights, start, length, weight_room);
        for (int64_t row = 0; row < part->rows; row++) {
            const tw_row input = tw_row_at(inputs, first_input + row, part->first.i2, part->first.i3);
            sums[row] += tw_dot(decoded, tw_load(input, start, length, input_room), length);
        }
    }
    return true;
}

void tw_cpu_matmul(tw_job *job, int64_t task) {
    const tile part = tile_of(job->nodes[0], task);
    float sums[TILE] = {0};
    if (multiply(job, job->nodes[0], &part, sums)) {
        for (int64_t row = 0; row < part.rows; row++) {
            const tw_epilogue epilogue = tw_epilogue_at(job, row_in(&part, row));
            tw_emit(&epilogue, part.output, sums[row]);
        }
    }
}

void tw_cpu_gated_matmul(tw_job *job, int64_t task) {
    const tw_operand *unit = job->nodes[2];
    const tile part = tile_of(job->nodes[0], task);
    float gates[TILE] = {0}, values[TILE] = {0};
    if (multiply(job, unit->src[0], &part, gates) && multiply(job, unit->src[1], &part, values)) {
        for (int64_t row = 0; row < part.rows; row++) {
            tw_set(tw_row_of(unit, row_in(&part, row)), part.output, tw_cpu_gate(unit, gates[row], values[row]));
        }
    }
}
