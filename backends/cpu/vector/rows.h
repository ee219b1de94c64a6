// Ops that work along rows. The tasks are those of the plain kernels, unless a comment says otherwise.
#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/vector/lanes.h"

static void arithmetic(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const tw_row result = tw_row_of(node, at), left = tw_row_of(node->src[0], at);
    const tw_row right = tw_tiled_row(node->src[1], at);
    const tw_op op = node->op;
    const int64_t width = node->ne[0], period = node->src[1]->ne[0];
    const floats only = splat(tw_get(right, 0));
    for (int64_t i = 0; i < width; i += LANES) {
        const floats a = get(left, i, width), b = period == 1 ? only : get_tiled(right, period, i);
        put(result, i, width, op == TW_OP_MUL ? a * b : op == TW_OP_SUB ? a - b : op == TW_OP_DIV ? a / b : a + b);
    }
}

static floats apply_by_lane(const tw_operand *node, floats x) {
    for (int lane = 0; lane < LANES; lane++) {
        x[lane] = tw_cpu_apply(node, x[lane]);
    }
    return x;
}

// For a gated unit, the function of its gate.
INLINE floats apply(const tw_operand *node, floats x) {
    switch (node->op) {
    case TW_OP_SILU:
    case TW_OP_SWIGLU:
        return x * sigmoid(x);
    case TW_OP_GELU:
    case TW_OP_GEGLU:
        return x * sigmoid(2 * sqrtf((float)M_2_PI) * x * (1 + 0.044715f * x * x));
    case TW_OP_GELU_QUICK:
    case TW_OP_GEGLU_QUICK:
        return x * sigmoid(1.702f * x);
    case TW_OP_RELU:
    case TW_OP_REGLU:
        return choose(x > 0, x, splat(0));
    case TW_OP_SIGMOID:
        return sigmoid(x);
    case TW_OP_EXP: // by halves, to reach both ends of a float's range
        return exponential(x / 2) * exponential(x / 2);
    case TW_OP_SQR:
        return x * x;
    case TW_OP_SCALE:
        return x * tw_float_param(node, 0) + tw_float_param(node, 1);
    default:
        return apply_by_lane(node, x);
    }
}

static void unary(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const tw_row result = tw_row_of(node, at), row = tw_row_of(node->src[0], at);
    for (int64_t i = 0, width = node->ne[0]; i < width; i += LANES) {
        put(result, i, width, apply(node, get(row, i, width)));
    }
}

INLINE floats gate(const tw_operand *unit, floats gates, floats values) {
    if (unit->op == TW_OP_SWIGLU_OAI) {
        const floats limit = splat(tw_float_param(unit, 3));
        gates = smaller(limit, gates);
        return gates * sigmoid(gates * tw_float_param(unit, 2)) * (larger(-limit, smaller(limit, values)) + 1);
    }
    if (unit->op == TW_OP_SWIGLU_CLAMP) {
        const floats limit = splat(tw_float_param(unit, 3));
        gates = smaller(limit, gates);
        return gates * sigmoid(gates) * larger(-limit, smaller(limit, values));
    }
    return apply(unit, gates) * values;
}

static void gated_unit(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const tw_row result = tw_row_of(node, at), gates = tw_row_of(node->src[0], at);
    const tw_row values = node->src[1] ? tw_row_of(node->src[1], at) : gates;
    const int64_t width = node->ne[0], half = node->src[1] ? 0 : width;
    const int64_t first_gate = node->params[1] ? half : 0, first_value = half - first_gate;
    for (int64_t i = 0; i < width; i += LANES) {
        put(result, i, width,
            gate(node, get(gates, first_gate + i, first_gate + width),
                 get(values, first_value + i, first_value + width)));
    }
}

// Of the elements less `centre`, or of their squares. Long sums are carried over in double precision.
INLINE double total_of(tw_row row, int64_t width, float centre, bool squared) {
    double total = 0;
    for (int64_t start = 0; start < width; start += TW_SPAN_LENGTH) {
        floats sums = {0};
        for (int64_t i = start; i < TW_MIN(start + TW_SPAN_LENGTH, width); i += LANES) {
            const floats values = first_lanes(get(row, i, width) - centre, width - i, 0);
            sums += squared ? values * values : values;
        }
        total += sum_of(sums);
    }
    return total;
}

static void norm(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const tw_row row = tw_row_of(node->src[0], at);
    const int64_t width = node->ne[0];
    const float centre = node->op == TW_OP_NORM ? (float)(total_of(row, width, 0, false) / (double)width) : 0;
    const float scale = tw_cpu_norm_scale(node, total_of(row, width, centre, true));
    const tw_epilogue epilogue = tw_epilogue_at(job, at);
    for (int64_t i = 0; i < width; i += LANES) {
        emit(&epilogue, i, width, (get(row, i, width) - centre) * scale);
    }
}

// The result is F32, and holds the scores and then their powers on the way.
static void soft_max(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const tw_row result = tw_packed_row(tw_row_of(node, at).data), scores = tw_row_of(node->src[0], at);
    const tw_bias bias = tw_cpu_bias(node, 1, at);
    const int64_t width = node->ne[0];
    const float scale = tw_float_param(node, 0);
    floats peaks = splat(bias.sink), totals = {0};
    for (int64_t i = 0; i < width; i += LANES) {
        floats values = get(scores, i, width) * scale;
        values = bias.mask.data ? fused(get(bias.mask, i, width), splat(bias.slope), values) : values;
        peaks = larger(peaks, first_lanes(values, width - i, -INFINITY));
        put(result, i, width, values);
    }
    const float peak = largest_of(peaks);
    for (int64_t i = 0; i < width; i += LANES) {
        const floats powers = exponential(get(result, i, width) - peak);
        totals += first_lanes(powers, width - i, 0);
        put(result, i, width, powers);
    }
    const float share = 1 / (sum_of(totals) + (node->src[2] ? expf(bias.sink - peak) : 0));
    for (int64_t i = 0; i < width; i += LANES) {
        put(result, i, width, get(result, i, width) * share);
    }
}

// Between types of float, with rows of one length.
static void convert(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_piece piece = tw_cpu_piece_of(node, task);
    const tw_row result = tw_row_of(node, tw_place_of(node, piece.row));
    const tw_row row = tw_row_of(node->src[0], tw_place_of(node->src[0], piece.row));
    for (int64_t i = piece.first; i < piece.end; i += LANES) {
        put(result, i, piece.end, get(row, i, piece.end));
    }
}

// Into halves; a task is a whole table. A transposed cache has rows of one element, which are converted together.
static void set_rows(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *rows = node->src[0];
    const int64_t i2 = task % node->ne[2], i3 = task / node->ne[2], width = node->ne[0], count = rows->ne[1];
    const tw_row ids = tw_tiled_row(node->src[1], (tw_place){i2, i3, 0});
    const tw_row sources = {tw_row_at(rows, 0, i2, i3).data, rows->nb[1], rows->type};
    const tw_row targets = {tw_row_at(node, 0, i2, i3).data, node->nb[1], node->type};
    uint16_t halves[LANES] = {0};
    for (int64_t at = 0, id; at < count && tw_get_index(job, ids, at, node->ne[1], &id); at++) {
        if (width == 1) {
            if (at % LANES == 0) {
                to_halves(halves, get(sources, at, count));
            }
            *(uint16_t *)tw_block_at(targets, id) = halves[at % LANES];
            continue;
        }
        const tw_row from = tw_row_at(rows, at, i2, i3), to = tw_row_at(node, id, i2, i3);
        for (int64_t i = 0; i < width; i += LANES) {
            put(to, i, width, get(from, i, width));
        }
    }
}

#define JOINED_ROWS 16 // The rows of a transposed source share their cache lines.

// CONCAT of F32 along rows, which in recurrent models are many and short. A task is JOINED_ROWS rows.
static void join_rows(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const int64_t groups = divide_up(node->ne[1], JOINED_ROWS), matrix = task / groups;
    const tw_place at = {task % groups * JOINED_ROWS, matrix % node->ne[2], matrix / node->ne[2]};
    const int64_t count = TW_MIN(JOINED_ROWS, node->ne[1] - at.i1), width = node->ne[0];
    uint32_t *to = (uint32_t *)tw_row_of(node, at).data;
    for (int slot = 0; slot < 2; to += node->src[slot++]->ne[0]) {
        const tw_row first = tw_row_of(node->src[slot], at);
        const uint64_t apart = node->src[slot]->nb[1];
        for (int64_t start = 0, length = node->src[slot]->ne[0]; start < length; start += JOINED_ROWS) {
            for (int64_t row = 0; row < count; row++) {
                const tw_row from = {first.data + (uint64_t)row * apart, first.stride, first.type};
                for (int64_t i = start; i < TW_MIN(start + JOINED_ROWS, length); i++) {
                    to[row * width + i] = *(const uint32_t *)tw_block_at(from, i);
                }
            }
        }
    }
}

static void turn_adjacent_pairs(tw_row from, tw_row to, const tw_turns *turns) {
    static const int8_t SWAPPED[16] = {4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11};
    for (int64_t i = 0, end = turns->first + 2 * turns->count; i < 2 * turns->count; i += LANES) {
        const floats values = get(from, turns->first + i, end),
                     partners = (floats)shuffle((words)values, repeated(SWAPPED));
        put(to, turns->first + i, end, values * load(turns->cosines + i) + partners * load(turns->sines + i));
    }
}

static void turn_pairs(tw_row from, tw_row to, const tw_turns *turns) {
    if (turns->step == 2) {
        turn_adjacent_pairs(from, to, turns);
        return;
    }
    const int64_t count = turns->count, first = turns->first, second = first + turns->apart;
    for (int64_t i = 0; i < count; i += LANES) {
        const floats x = get(from, first + i, first + count), y = get(from, second + i, second + count);
        const floats cosines = load(turns->cosines + i), sines = load(turns->sines + i);
        put(to, first + i, first + count, x * cosines + y * sines);
        put(to, second + i, second + count, y * cosines - x * sines);
    }
}

static void rope(tw_job *job, int64_t task) {
    tw_cpu_rope_with(job, task, turn_pairs);
}
