#include "backends/cpu/program.h"

#include <inttypes.h>

#include "backends/coverage.h"
#include "backends/cpu/assign.h"
#include "backends/cpu/weights.h"
#include "core/memory.h"
#include "core/passes/passes.h"
#include "core/shape.h"

#define WORTH_WAKING 65536 // elements of operands, below which threads would cost more than they save
#define SCRATCH_ALIGNMENT 64
#define TOO_MUCH_SCRATCH (UINT64_C(1) << 56)

struct tw_program {
    tw_operand *operands;
    tw_job *jobs;
    uint64_t *scratch_offsets; // by job
    size_t job_count;
    tw_phase *phases;
    size_t phase_count;
    uint64_t scratch_size;
    int64_t elements; // up to WORTH_WAKING
    uint64_t epoch;   // of the device, when the program last fitted it
};

// ---- Compiling

static void place(tw_operand *operands, size_t index, const tw_tensor *tensor, tw_buffer *const *buffers) {
    // A tensor without elements may have no buffer and any strides, yet kernels compute the addresses of its rows.
    static uint8_t nowhere;
    tw_operand *operand = &operands[index];
    *operand = (tw_operand){.data = &nowhere, .op = (tw_op)tensor->op, .type = (tw_type)tensor->type};
    if (!tw_tensor_is_empty(tensor) && tensor->type < TW_KNOWN_TYPES) {
        operand->buffer = buffers[tensor->buffer];
        operand->data = operand->buffer->data + tensor->offset;
        operand->span = tw_footprint_of(tensor).end - tensor->offset;
        operand->is_weights = tensor->usage != TW_USAGE_COMPUTE; // those of -sm tensor do not say that they are
        memcpy(operand->nb, tensor->nb, sizeof operand->nb);
    }
    memcpy(operand->ne, tensor->ne, sizeof operand->ne);
    memcpy(operand->params, tensor->params, sizeof operand->params);
    memcpy(operand->name, tensor->name, sizeof operand->name);
    for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
        operand->src[slot] = tensor->src[slot] == TW_NO_TENSOR ? NULL : &operands[tensor->src[slot]];
    }
}

static void add_job(const tw_device *device, tw_program *program, const tw_graph *graph, const tw_step *step) {
    tw_job *job = &program->jobs[program->job_count++];
    for (; job->node_count < step->count; job->node_count++) {
        const tw_tensor *node = &graph->tensors[step->nodes[job->node_count]];
        job->nodes[job->node_count] = &program->operands[step->nodes[job->node_count]];
        for (int slot = 0; slot < TW_MAX_SOURCES && program->elements < WORTH_WAKING; slot++) {
            program->elements += node->src[slot] == TW_NO_TENSOR ? 0 : tw_elements(&graph->tensors[node->src[slot]]);
        }
    }
    tw_cpu_assign(job, step->fusion);
    if (device->tuning) {
        device->tuning->assign(job, device->threads);
    }
}

static void prepare_range(void *job, int64_t first, int64_t end) {
    for (int64_t task = first; task < end; task++) {
        ((tw_job *)job)->prepare(job, task);
    }
}

static void compute_range(void *job, int64_t first, int64_t end) {
    for (int64_t task = first; task < end; task++) {
        ((tw_job *)job)->kernel(job, task);
    }
}

// For the jobs between two barriers. All are prepared together, beside those that need no preparing.
static void add_phases(tw_program *program, size_t first, size_t end) {
    const size_t start = program->phase_count;
    uint64_t scratch = 0;
    for (size_t i = first; i < end; i++) {
        tw_job *job = &program->jobs[i];
        program->phases[program->phase_count++] = job->prepare
                                                      ? (tw_phase){prepare_range, job, job->preparations, false}
                                                      : (tw_phase){compute_range, job, job->tasks, false};
        program->scratch_offsets[i] = scratch;
        scratch += (TW_MIN(job->scratch_size, TOO_MUCH_SCRATCH) + SCRATCH_ALIGNMENT - 1) / SCRATCH_ALIGNMENT *
                   SCRATCH_ALIGNMENT;
    }
    program->phases[start].after_barrier = true;
    program->scratch_size = TW_MAX(program->scratch_size, scratch);
    const size_t prepared = program->phase_count;
    for (tw_job *job = &program->jobs[first]; job < &program->jobs[end]; job++) {
        if (job->prepare) {
            program->phases[program->phase_count] =
                (tw_phase){compute_range, job, job->tasks, program->phase_count == prepared};
            program->phase_count++;
        }
    }
}

static bool build(const tw_device *device, tw_program *program, const tw_plan *plan, const tw_graph *graph,
                  tw_buffer *const *buffers) {
    program->operands = tw_alloc_zeroed(graph->count, sizeof(tw_operand));
    program->jobs = tw_alloc_zeroed(plan->count, sizeof(tw_job));
    program->scratch_offsets = tw_alloc_zeroed(plan->count, sizeof(uint64_t));
    program->phases = tw_alloc_zeroed(2 * plan->count, sizeof(tw_phase));
    if (!program->operands || !program->jobs || !program->scratch_offsets || !program->phases) {
        return false;
    }
    for (size_t i = 0; i < graph->count; i++) {
        place(program->operands, i, &graph->tensors[i], buffers);
    }
    for (size_t i = 0, first = 0; i < plan->count; i++) {
        add_job(device, program, graph, &plan->steps[i]);
        if (i + 1 == plan->count || plan->steps[i + 1].after_barrier) {
            add_phases(program, first, i + 1);
            first = i + 1;
        }
    }
    return true;
}

static bool reserve_scratch(tw_device *device, uint64_t size, tw_error *error) {
    tw_buffer *larger;
    if (size == 0 || (device->scratch && size + SCRATCH_ALIGNMENT <= device->scratch->size)) {
        return true;
    }
    if (!tw_cpu_allocate(device, size + SCRATCH_ALIGNMENT, &larger, error)) {
        return tw_fail_within(error, "a graph needs %" PRIu64 " bytes of scratch", size);
    }
    if (device->scratch) {
        tw_cpu_release(device, device->scratch);
    }
    device->scratch = larger;
    device->epoch++;
    return true;
}

bool tw_cpu_compile(tw_device *device, const tw_graph *graph, tw_buffer *const *buffers, tw_program **program,
                    tw_error *error) {
    tw_plan plan;
    if (!tw_native_check_graph(graph, error) || !tw_plan_graph(&plan, graph, TW_ALL_FUSIONS, error)) {
        return false;
    }
    tw_program *self = tw_new(tw_program);
    const bool built = ((self && build(device, self, &plan, graph, buffers)) || tw_fail_memory(error)) &&
                       reserve_scratch(device, self->scratch_size, error);
    tw_plan_free(&plan);
    if (!built) {
        tw_cpu_discard(device, self);
        return false;
    }
    *program = self;
    return true;
}

void tw_cpu_discard(tw_device *device, tw_program *program) {
    (void)device;
    if (program) {
        free(program->operands);
        free(program->jobs);
        free(program->scratch_offsets);
        free(program->phases);
        free(program);
    }
}

// ---- Fitting a program to its device's scratch and weights

typedef enum {
    NOTE_WEIGHTS,
    KEEP_OTHERS_PLAIN,
    ARRANGE_WEIGHTS,
    PASSES
} pass;

static bool visit(tw_device *device, tw_operand *operand, bool may_be_panels, pass now) {
    if (!operand->buffer) {
        return true;
    }
    if (now == KEEP_OTHERS_PLAIN && !(may_be_panels && tw_has_noted_weights(device, operand->buffer, operand))) {
        tw_plain_bytes(device, operand->buffer, (uint64_t)(operand->data - operand->buffer->data), operand->span,
                       TW_TO_KEEP);
    } else if (may_be_panels && now == ARRANGE_WEIGHTS) {
        operand->is_in_panels = tw_arrange_weights(device, operand->buffer, operand);
    }
    return !may_be_panels || now != NOTE_WEIGHTS || tw_note_weights(device, operand->buffer, operand);
}

static bool visit_operands(tw_device *device, tw_program *program, const tw_job *job, pass now) {
    bool going = true;
    for (size_t i = 0; i < job->node_count; i++) {
        const tw_operand *node = job->nodes[i];
        const bool takes_panels = job->takes_panels && (node->op == TW_OP_MUL_MAT || node->op == TW_OP_MUL_MAT_ID);
        going &= visit(device, &program->operands[node - program->operands], false, now);
        for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
            const tw_operand *operand = node->src[slot];
            going &=
                !operand || visit(device, &program->operands[operand - program->operands],
                                  takes_panels && slot == 0 && operand->is_weights && tw_is_quantized(operand), now);
        }
    }
    return going;
}

static bool fit(tw_device *device, tw_program *program) {
    for (pass now = 0; now < PASSES; now++) {
        for (size_t i = 0; i < program->job_count; i++) {
            if (!visit_operands(device, program, &program->jobs[i], now)) {
                return false;
            }
        }
    }
    for (size_t i = 0; i < program->job_count && device->scratch; i++) {
        uint8_t *start = device->scratch->data;
        program->jobs[i].scratch = start + -(uintptr_t)start % SCRATCH_ALIGNMENT + program->scratch_offsets[i];
    }
    program->epoch = device->epoch;
    return true;
}

// ---- Running

// Jobs after one that has failed still ran, on whatever it left, and may have failed because of that.
static bool report_first_failure(tw_program *program, tw_error *error) {
    bool succeeded = true;
    for (tw_job *job = program->jobs; job < program->jobs + program->job_count; job++) {
        if (job->failed) {
            const tw_operand *node = job->nodes[job->node_count - 1];
            job->failed = false;
            succeeded =
                succeeded && tw_fail(error, TW_INVALID, "%s '%s': index %" PRId64 " is not within 0 to %" PRId64,
                                     tw_known_op(node->op)->name, node->name, job->bad_index, job->index_limit - 1);
        }
    }
    return succeeded;
}

bool tw_cpu_run(tw_device *device, tw_program *program, tw_error *error) {
    if (program->epoch != device->epoch && !fit(device, program)) {
        return tw_fail_memory(error);
    }
    if (program->elements >= WORTH_WAKING) {
        tw_pool_run(device->pool, program->phases, program->phase_count);
    } else {
        for (const tw_phase *phase = program->phases; phase < program->phases + program->phase_count; phase++) {
            phase->work(phase->context, 0, phase->tasks);
        }
    }
    return report_first_failure(program, error);
}
