// How a matmul is cut into tasks. A batch is some rows of input that meet the same matrix of weights, and a task is
// one batch against a band of that matrix's rows. The inputs are first put into the scratch, in the form that the
// weights want, and the choices of MUL_MAT_ID are sorted by expert.
#pragma once

#include "backends/cpu/vector/quantized.h"

#define BATCH 258 // rows of input: whole tiles, and two batches hold llama.cpp's 512
#define TASKS_PER_THREAD 8
#define WORTH_A_TASK (1 << 17) // weights

typedef struct {
    int64_t matrix;       // or TW_SKIPPED_ID, for the choices that name no expert
    int64_t first, count; // among the matrix's inputs; or for MUL_MAT_ID, among the sorted choices
} batch;

// Where things lie in a job's scratch.
typedef struct {
    uint64_t inputs[2]; // for each matmul
    uint64_t batches, choices, ends;
    uint64_t size;
} scratch_layout;

// A gated unit has two, with one input. Its gates come first.
static int count_matmuls(const tw_job *job) {
    return job->node_count == 3 ? 2 : 1;
}

static const tw_operand *weights_of(const tw_job *job, int matmul) {
    return (job->node_count == 3 ? job->nodes[2]->src[matmul] : job->nodes[0])->src[0];
}

static bool is_routed(const tw_job *job) {
    return job->nodes[0]->op == TW_OP_MUL_MAT_ID;
}

static int64_t count_matrices(const tw_job *job) {
    const tw_operand *first = weights_of(job, 0), *last = weights_of(job, count_matmuls(job) - 1);
    return TW_MIN(first->ne[2], last->ne[2]) * first->ne[3];
}

// Quantized weights meet inputs of 8 bits, unless the node asks for finer ones.
static bool rounds_inputs(const tw_job *job, int matmul) {
    return tw_is_quantized(weights_of(job, matmul)) &&
           !tw_is_finer_than(job->nodes[0]->params[TW_MATMUL_INPUT_PRECISION], TW_PRECISION_Q8);
}

static bool uses_inputs_in_place(const tw_job *job, int matmul) {
    const tw_operand *inputs = job->nodes[0]->src[1];
    return !rounds_inputs(job, matmul) && inputs->type == TW_TYPE_F32 && inputs->nb[0] == sizeof(float);
}

// For MUL_MAT_ID, the most that there can be, with the skipped choices as one more expert.
static int64_t count_batches(const tw_job *job) {
    const int64_t rows = tw_row_count(job->nodes[0]), matrices = count_matrices(job);
    return is_routed(job) ? TW_MIN(rows, matrices + 1 + rows / BATCH) : matrices * divide_up(rows / matrices, BATCH);
}

static bool needs_copied_inputs(const tw_job *job, int matmul) {
    const bool shares_the_first = matmul == 1 && weights_of(job, 1)->type == weights_of(job, 0)->type;
    return !shares_the_first && !uses_inputs_in_place(job, matmul);
}

static scratch_layout lay_out(const tw_job *job) {
    const tw_operand *inputs = job->nodes[0]->src[1];
    const uint64_t elements = (uint64_t)(inputs->ne[0] * tw_row_count(inputs));
    scratch_layout layout = {0};
    if (is_routed(job)) {
        layout.choices = (uint64_t)count_batches(job) * sizeof(batch);
        layout.ends = layout.choices + (uint64_t)tw_row_count(job->nodes[0]) * sizeof(int64_t);
        layout.size = layout.ends + (uint64_t)(count_matrices(job) + 1) * sizeof(int64_t);
    }
    for (int matmul = 0; matmul < count_matmuls(job); matmul++) {
        layout.inputs[matmul] = needs_copied_inputs(job, matmul) ? layout.size : layout.inputs[0];
        layout.size += !needs_copied_inputs(job, matmul) ? 0
                       : rounds_inputs(job, matmul)      ? elements / SMALL * sizeof(input_part)
                                                         : elements * sizeof(float);
    }
    return layout;
}

// ---- Preparing

// Rounded inputs lie chunk by chunk, so that the rows of a batch follow each other.
static input_part *chunk_at(uint8_t *rounded, const tw_operand *inputs, int64_t first_part) {
    return (input_part *)rounded + first_part * tw_row_count(inputs);
}

static void copy_input(const tw_job *job, int matmul, int64_t index, uint8_t *to) {
    const tw_operand *inputs = job->nodes[0]->src[1], *weights = weights_of(job, matmul);
    const tw_row row = tw_row_of(inputs, tw_place_of(inputs, index));
    const int64_t depth = inputs->ne[0];
    if (!rounds_inputs(job, matmul)) {
        const tw_row copy = tw_packed_row(to + (size_t)(index * depth) * sizeof(float));
        for (int64_t i = 0; i < depth; i += LANES) {
            put(copy, i, depth, get(row, i, depth));
        }
        return;
    }
    for (int64_t first = 0; first < depth / SMALL; first += CHUNK_PARTS) {
        const int64_t parts = TW_MIN(CHUNK_PARTS, depth / SMALL - first);
        input_part *own = chunk_at(to, inputs, first) + index * parts;
        for (int64_t i = 0; i < parts; i++) {
            round_inputs(BY_FORMAT[weights->type].traits, row, (first + i) * SMALL, &own[i]);
        }
    }
}

static bool find_expert(tw_job *job, int64_t choice, int64_t *expert) {
    const tw_operand *node = job->nodes[0];
    return tw_get_expert(job, tw_row_at(node->src[2], choice / node->ne[1], 0, 0), choice % node->ne[1],
                         count_matrices(job), expert);
}

// A counting sort. Batches that are not needed stay empty, as all do after a bad index.
static void route(tw_job *job, const scratch_layout *layout) {
    batch *next = (batch *)(job->scratch + layout->batches);
    int64_t *choices = (int64_t *)(job->scratch + layout->choices);
    int64_t *ends = (int64_t *)(job->scratch + layout->ends) - TW_SKIPPED_ID; // by id
    const int64_t count = tw_row_count(job->nodes[0]), experts = count_matrices(job);
    memset(next, 0, layout->ends + (size_t)(experts + 1) * sizeof *ends - layout->batches);
    int64_t expert;
    for (int64_t choice = 0; choice < count; choice++) {
        if (!find_expert(job, choice, &expert)) {
            return;
        }
        ends[expert]++;
    }
    int64_t start = 0;
    for (expert = TW_SKIPPED_ID; expert < experts; expert++) {
        const int64_t chosen = ends[expert];
        for (int64_t first = 0; first < chosen; first += BATCH) {
            *next++ = (batch){expert, start + first, TW_MIN(BATCH, chosen - first)};
        }
        ends[expert] = start;
        start += chosen;
    }
    for (int64_t choice = 0; choice < count && find_expert(job, choice, &expert); choice++) {
        choices[ends[expert]++] = choice;
    }
}

// A task is a row of input. The first also routes.
static void prepare_matmul(tw_job *job, int64_t task) {
    const scratch_layout layout = lay_out(job);
    if (task == 0 && is_routed(job)) {
        route(job, &layout);
    }
    for (int matmul = 0; matmul < count_matmuls(job); matmul++) {
        if (needs_copied_inputs(job, matmul)) {
            copy_input(job, matmul, task, job->scratch + layout.inputs[matmul]);
        }
    }
}

// ---- Finding the work of a task

static batch batch_at(const tw_job *job, const scratch_layout *layout, int64_t index) {
    if (is_routed(job)) {
        return ((const batch *)(job->scratch + layout->batches))[index];
    }
    const int64_t rows = tw_row_count(job->nodes[0]) / count_matrices(job), each = divide_up(rows, BATCH);
    return (batch){index / each, index % each * BATCH, TW_MIN(BATCH, rows - index % each * BATCH)};
}

// The rows of the result that a batch computes.
static void list_places(const tw_job *job, const scratch_layout *layout, batch own, tw_place *places) {
    const tw_operand *node = job->nodes[0], *weights = node->src[0];
    if (is_routed(job)) {
        const int64_t *choices = (const int64_t *)(job->scratch + layout->choices) + own.first;
        for (int64_t i = 0; i < own.count; i++) {
            places[i] = (tw_place){choices[i] % node->ne[1], choices[i] / node->ne[1], 0};
        }
        return;
    }
    const int64_t across = node->ne[2] / weights->ne[2], deep = node->ne[3] / weights->ne[3];
    const int64_t first_i2 = own.matrix % weights->ne[2] * across, passed = own.first / node->ne[1];
    tw_place at = {own.first % node->ne[1], first_i2 + passed % across,
                   own.matrix / weights->ne[2] * deep + passed / across};
    for (int64_t i = 0; i < own.count; i++) {
        places[i] = at;
        if (++at.i1 == node->ne[1]) {
            at = at.i2 + 1 < first_i2 + across ? (tw_place){0, at.i2 + 1, at.i3} : (tw_place){0, first_i2, at.i3 + 1};
        }
    }
}

// Small enough for every thread to have several tasks.
static int64_t choose_band(const tw_job *job, int64_t least, int threads) {
    const tw_operand *node = job->nodes[0];
    const int64_t bands = divide_up((int64_t)threads * TASKS_PER_THREAD, count_batches(job));
    const int64_t worthwhile = TW_MAX(least, WORTH_A_TASK / node->src[0]->ne[0]);
    return divide_up(TW_MIN(worthwhile, divide_up(node->ne[0], bands)), STRIP) * STRIP;
}
