// MUL_MAT and MUL_MAT_ID, with a bias or a gated unit. Every format is tiled alike: a few strips of weights are taken a
// chunk at a time, and each chunk of a strip meets all the inputs of a batch.
#pragma once

#include "backends/cpu/panel.h"
#include "backends/cpu/vector/batches.h"
#include "backends/cpu/vector/floats.h"
#include "backends/cpu/vector/rows.h"

#define STRIPS (64 / STRIP)
#define CACHE_BAND 128
#define FLOAT_CHUNK (4096 / STRIP)

// One matrix of weights, and a batch of inputs in the form that it wants. Both lists repeat their last entry.
typedef struct {
    const tw_operand *weights, *inputs;
    uint8_t *matrix, *copied_inputs;
    bool has_rounded_inputs;
    int64_t first_row; // of the band
    prefetch_plan ahead;
    int64_t count;
    int64_t input_rows[BATCH + 1];
    const float *input_floats[BATCH + 1];
} factors;

typedef column strip_sums[BATCH + 1];

static void find_factors(const tw_job *job, int matmul, const scratch_layout *layout, batch own, int64_t first_row,
                         const tw_place *places, factors *found) {
    const tw_operand *weights = weights_of(job, matmul), *inputs = job->nodes[0]->src[1];
    const bool is_copied = !uses_inputs_in_place(job, matmul);
    found->weights = weights;
    found->inputs = inputs;
    found->matrix = tw_row_at(weights, 0, own.matrix % weights->ne[2], own.matrix / weights->ne[2]).data;
    found->copied_inputs = is_copied ? job->scratch + layout->inputs[matmul] : NULL;
    found->has_rounded_inputs = rounds_inputs(job, matmul);
    found->first_row = first_row;
    found->ahead = plan_band_prefetch(weights, found->matrix + (size_t)first_row * weights->nb[1],
                                      own.matrix % weights->ne[2], job->band);
    found->count = own.count;
    for (int64_t i = 0; i <= own.count; i++) {
        tw_place at = places[TW_MIN(i, own.count - 1)];
        at.i1 = at.i1 < inputs->ne[1] ? at.i1 : at.i1 % inputs->ne[1];
        found->input_rows[i] = (at.i3 * inputs->ne[2] + at.i2) * inputs->ne[1] + at.i1;
        if (!found->has_rounded_inputs) {
            found->input_floats[i] = is_copied
                                         ? (const float *)found->copied_inputs + found->input_rows[i] * inputs->ne[0]
                                         : (const float *)tw_row_of(inputs, at).data;
        }
    }
}

// A chunk of a panel: where it lies if it has been rearranged, or else gathered in `room`.
INLINE const uint8_t *panel_chunk(const factors *of, int64_t row, int64_t first_part, int64_t parts, uint8_t *room) {
    const tw_operand *weights = of->weights;
    const format *f = &BY_FORMAT[weights->type].traits;
    const size_t offset = (size_t)(first_part >> __builtin_ctz((unsigned)f->parts)) * f->bytes;
    const uint8_t *first_row = of->matrix + (size_t)row * weights->nb[1];
    if (weights->is_in_panels && row + LANES <= weights->ne[1]) {
        return first_row + offset * LANES;
    }
    const tw_panel_shape shape = {weights->type, LANES, (size_t)(parts / f->parts)};
    const size_t rows = (size_t)TW_MIN(LANES, weights->ne[1] - row);
    if (rows < LANES) {
        memset(room, 0, shape.blocks * f->bytes * LANES);
    }
    tw_panel_gather(room, shape, first_row + offset, weights->nb[1], rows);
    return room;
}

// These four add rows `first` to `end` of the weights, STRIPS strips at most, to the sums.

static void multiply_one_quantized(const factors *of, int64_t first, int64_t end, strip_sums *sums) {
    const format_kernels *kernels = &BY_FORMAT[of->weights->type];
    const int64_t depth = of->weights->ne[0] / SMALL;
    uint8_t room[CHUNK_PARTS * sizeof(q8_0) * LANES];
    for (int64_t panel = 0, row = first; row < end; panel++, row += LANES) {
        // The chunks of a lone row of input follow each other.
        const bool at_once = tw_row_count(of->inputs) == 1 && of->weights->is_in_panels && row + LANES <= end;
        floats sum = {0};
        for (int64_t part = 0, parts; part < depth; part += parts) {
            parts = at_once ? depth : TW_MIN(CHUNK_PARTS, depth - part);
            const input_part *input = chunk_at(of->copied_inputs, of->inputs, part) + of->input_rows[0] * parts;
            sum = kernels->multiply_panel(panel_chunk(of, row, part, parts, room), input, parts, sum);
        }
        sums[panel / PANELS][0].panels[panel % PANELS] = sum;
    }
}

// The next chunk of the same rows, or after the last one the first chunk of the rows that come `height` further on.
static next_strip find_next_strip(const factors *of, int64_t row, int64_t height, int64_t part) {
    const format *f = &BY_FORMAT[of->weights->type].traits;
    const bool is_last = part + CHUNK_PARTS >= of->weights->ne[0] / SMALL;
    next_strip next = {.part_bytes = f->bytes * LANES >> __builtin_ctz((unsigned)f->parts)};
    for (int panel = 0; panel < PANELS; panel++) {
        const size_t top = (size_t)(row + panel * LANES + (is_last ? height : 0));
        next.panels[panel] = (uintptr_t)of->matrix + top * of->weights->nb[1] +
                             (is_last ? 0 : (size_t)(part + CHUNK_PARTS) * next.part_bytes);
    }
    return next;
}

static void multiply_many_quantized(const factors *of, int64_t first, int64_t end, strip_sums *sums) {
    const format_kernels *kernels = &BY_FORMAT[of->weights->type];
    const int64_t depth = of->weights->ne[0] / SMALL;
    uint8_t room[CHUNK_PARTS * sizeof(q8_0) * LANES];
    weight_part strip[CHUNK_PARTS * (HAS_NARROW_SUMS ? 2 : 1) * PANELS];
    for (int64_t part = 0; part < depth; part += CHUNK_PARTS) {
        const int64_t parts = TW_MIN(CHUNK_PARTS, depth - part);
        for (int64_t row = first; row < end; row += STRIP) {
            for (int panel = 0; panel < PANELS; panel++) {
                const int64_t top = row + panel * LANES < end ? row + panel * LANES : row;
                kernels->decode_panel(panel_chunk(of, top, part, parts, room), parts, strip + panel);
            }
            column *own = sums[(row - first) / STRIP];
            if (of->has_rounded_inputs) {
                const input_part *chunk = chunk_at(of->copied_inputs, of->inputs, part);
                kernels->multiply_strip(strip, parts, chunk, of->input_rows, of->count,
                                        find_next_strip(of, row, end - first, part), own);
            } else {
                column expanded[CHUNK_PARTS * SMALL];
                expand_strip(kernels->traits, strip, parts, expanded);
                multiply_float_strip(expanded, parts * SMALL, of->input_floats, of->count, part * SMALL, 1, own);
            }
        }
    }
}

static void multiply_few_floats(const factors *of, int64_t first, int64_t end, strip_sums *sums) {
    for (int64_t row = first; row < end; row += STRIP, sums++) {
        const uint8_t *rows[STRIP];
        for (int i = 0; i < STRIP; i++) {
            rows[i] = of->matrix + (size_t)TW_MIN(row + i, end - 1) * of->weights->nb[1];
        }
        uintptr_t ahead[STRIP];
        list_prefetches(of->ahead, row - of->first_row, ahead);
        for (int64_t i = 0; i < of->count; i += FEW) {
            dot_rows(of->weights->type, rows, ahead, of->weights->ne[0], of->input_floats + i,
                     TW_MIN(FEW, of->count - i), *sums + i);
        }
    }
}

static void multiply_many_floats(const factors *of, int64_t first, int64_t end, strip_sums *sums) {
    const tw_operand *weights = of->weights;
    column strip[FLOAT_CHUNK];
    for (int64_t start = 0; start < weights->ne[0]; start += FLOAT_CHUNK) {
        const int64_t depth = TW_MIN(FLOAT_CHUNK, weights->ne[0] - start);
        for (int64_t row = first; row < end; row += STRIP) {
            const int64_t count = TW_MIN(STRIP, end - row);
            tw_row rows[STRIP];
            for (int64_t i = 0; i < count; i++) {
                rows[i] = (tw_row){of->matrix + (size_t)(row + i) * weights->nb[1], weights->nb[0], weights->type};
            }
            transpose_strip(rows, count, start, depth, strip);
            multiply_float_strip(strip, depth, of->input_floats, of->count, start, 1, sums[(row - first) / STRIP]);
        }
    }
}

static void multiply(const factors *of, int64_t first, int64_t end, strip_sums *sums) {
    for (int64_t strip = 0; strip < divide_up(end - first, STRIP); strip++) {
        memset(sums[strip], 0, (size_t)(of->count + 1) * sizeof(column));
    }
    if (tw_is_quantized(of->weights)) {
        (of->count == 1 && of->has_rounded_inputs ? multiply_one_quantized : multiply_many_quantized)(of, first, end,
                                                                                                      sums);
    } else {
        (of->count <= 2 * FEW ? multiply_few_floats : multiply_many_floats)(of, first, end, sums);
    }
}

// See plan_band_prefetch.
static bool streams_a_cache(const tw_job *job) {
    return has_interleaved_heads(weights_of(job, 0)) && tw_row_count(job->nodes[0]) <= 2 * FEW * count_matrices(job);
}

// The results of a skipped expert are zeros, which still pass through a gated unit.
static void emit_skipped(const tw_operand *unit, const tw_epilogue *epilogues, int64_t count, int64_t first,
                         int64_t end) {
    const floats values = unit ? gate(unit, splat(0), splat(0)) : splat(0);
    for (int64_t i = 0; i < count; i++) {
        for (int64_t at = first; at < end; at += LANES) {
            emit(&epilogues[i], at, end, values);
        }
    }
}

static void matmul(tw_job *job, int64_t task) {
    const scratch_layout layout = lay_out(job);
    const int64_t height = job->nodes[0]->ne[0], bands = divide_up(height, job->band), batches = job->tasks / bands;
    const bool by_band = streams_a_cache(job);
    const int64_t start = (by_band ? task / batches : task % bands) * job->band;
    const batch own = batch_at(job, &layout, by_band ? task % batches : task / bands);
    if (own.count == 0) {
        return;
    }
    const tw_operand *unit = count_matmuls(job) == 2 ? job->nodes[2] : NULL;
    tw_place places[BATCH];
    tw_epilogue epilogues[BATCH];
    factors matmuls[2];
    list_places(job, &layout, own, places);
    for (int64_t i = 0; i < own.count; i++) {
        epilogues[i] = unit ? (tw_epilogue){.result = tw_row_of(unit, places[i])} : tw_epilogue_at(job, places[i]);
    }
    if (own.matrix == TW_SKIPPED_ID) {
        emit_skipped(unit, epilogues, own.count, start, TW_MIN(start + job->band, height));
        return;
    }
    for (int i = 0; i < count_matmuls(job); i++) {
        find_factors(job, i, &layout, own, start, places, &matmuls[i]);
    }
    strip_sums sums[2][STRIPS];
    for (int64_t first = start, end; first < TW_MIN(start + job->band, height); first = end) {
        end = TW_MIN(first + STRIPS * STRIP, TW_MIN(start + job->band, height));
        for (int i = 0; i < count_matmuls(job); i++) {
            multiply(&matmuls[i], first, end, sums[i]);
        }
        for (int64_t i = 0; i < own.count; i++) {
            for (size_t panel = 0; first + (int64_t)panel * LANES < end; panel++) {
                const floats values = sums[0][panel / PANELS][i].panels[panel % PANELS];
                emit(&epilogues[i], first + (int64_t)panel * LANES, end,
                     unit ? gate(unit, values, sums[1][panel / PANELS][i].panels[panel % PANELS]) : values);
            }
        }
    }
}

static void assign_matmul(tw_job *job, int threads) {
    const tw_operand *first = weights_of(job, 0), *last = weights_of(job, count_matmuls(job) - 1);
    const bool stacks_agree = is_routed(job) || (first->ne[2] == last->ne[2] && first->ne[3] == last->ne[3]);
    if (!stacks_agree || first->ne[0] == 0 || first->nb[0] != tw_known_type(first->type)->block_bytes ||
        last->nb[0] != tw_known_type(last->type)->block_bytes) {
        return;
    }
    job->kernel = matmul;
    job->takes_panels = true;
    job->band = streams_a_cache(job) ? CACHE_BAND : choose_band(job, STRIPS * STRIP, threads);
    job->tasks = count_batches(job) * divide_up(job->nodes[0]->ne[0], job->band);
    job->scratch_size = lay_out(job).size;
    job->prepare = job->scratch_size ? prepare_matmul : NULL;
    job->preparations = tw_row_count(job->nodes[0]->src[1]);
}
