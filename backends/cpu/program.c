#include "backends/cpu/program.h"

#include <inttypes.h>

#include "backends/coverage.h"
#include "backends/cpu/assign.h"
#include "core/memory.h"
#include "core/rules/shape.h"

#define WORTH_WAKING 65536 // elements of operands, below which threads would cost more than they save
#define SHARES 128         // a thread takes about one in so many of a job's tasks at a time

// The jobs between two barriers.
typedef struct {
    tw_job *jobs;
    size_t count;
    int64_t elements;
} stage;

struct tw_program {
    tw_operand *operands;
    tw_job *jobs;
    stage *stages;
    size_t stage_count;
};

static void place(tw_operand *operands, size_t index, const tw_tensor *tensor, tw_buffer *const *buffers) {
    // A tensor without elements may have no buffer and any strides, yet kernels compute the addresses of its rows.
    static uint8_t nowhere;
    tw_operand *operand = &operands[index];
    *operand = (tw_operand){.data = &nowhere, .op = (tw_op)tensor->op, .type = (tw_type)tensor->type};
    if (!tw_tensor_is_empty(tensor)) {
        operand->data = buffers[tensor->buffer]->data + tensor->offset;
        memcpy(operand->nb, tensor->nb, sizeof operand->nb);
    }
    memcpy(operand->ne, tensor->ne, sizeof operand->ne);
    memcpy(operand->params, tensor->params, sizeof operand->params);
    memcpy(operand->name, tensor->name, sizeof operand->name);
    for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
        operand->src[slot] = tensor->src[slot] == TW_NO_TENSOR ? NULL : &operands[tensor->src[slot]];
    }
}

static void add_job(tw_program *program, tw_job *job, const tw_graph *graph, const tw_step *step) {
    if (step->after_barrier) {
        program->stages[program->stage_count++].jobs = job;
    }
    stage *current = &program->stages[program->stage_count - 1];
    current->count++;
    for (; job->node_count < step->count; job->node_count++) {
        const tw_tensor *node = &graph->tensors[step->nodes[job->node_count]];
        job->nodes[job->node_count] = &program->operands[step->nodes[job->node_count]];
        for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
            current->elements += node->src[slot] == TW_NO_TENSOR ? 0 : tw_elements(&graph->tensors[node->src[slot]]);
        }
    }
    tw_cpu_assign(job, step->fusion);
}

static bool build(tw_program *program, const tw_plan *plan, const tw_graph *graph, tw_buffer *const *buffers) {
    program->operands = tw_alloc_zeroed(graph->count, sizeof(tw_operand));
    program->jobs = tw_alloc_zeroed(plan->count, sizeof(tw_job));
    program->stages = tw_alloc_zeroed(plan->count, sizeof(stage));
    if (!program->operands || !program->jobs || !program->stages) {
        return false;
    }
    for (size_t i = 0; i < graph->count; i++) {
        place(program->operands, i, &graph->tensors[i], buffers);
    }
    for (size_t i = 0; i < plan->count; i++) {
        add_job(program, &program->jobs[i], graph, &plan->steps[i]);
    }
    return true;
}

bool tw_cpu_compile(tw_device *device, const tw_graph *graph, tw_buffer *const *buffers, tw_program **program,
                    tw_error *error) {
    tw_plan plan;
    if (!tw_native_check_graph(graph, error) || !tw_plan_graph(&plan, graph, TW_ALL_FUSIONS, error)) {
        return false;
    }
    tw_program *self = tw_new(tw_program);
    const bool built = self && build(self, &plan, graph, buffers);
    tw_plan_free(&plan);
    if (!built) {
        tw_cpu_discard(device, self);
        return tw_fail_memory(error);
    }
    *program = self;
    return true;
}

static void work_on(void *context) {
    const stage *current = context;
    for (tw_job *job = current->jobs; job < current->jobs + current->count; job++) {
        const int64_t share = job->tasks / SHARES + 1;
        for (int64_t first; (first = atomic_fetch_add(&job->next_task, share)) < job->tasks;) {
            for (int64_t task = first; task < TW_MIN(first + share, job->tasks); task++) {
                job->kernel(job, task);
            }
        }
    }
}

static bool run_stage(tw_device *device, stage *current, tw_error *error) {
    for (size_t i = 0; i < current->count; i++) {
        current->jobs[i].next_task = 0;
        current->jobs[i].failed = false;
    }
    if (current->elements < WORTH_WAKING) {
        work_on(current);
    } else {
        tw_pool_run(device->pool, work_on, current);
    }
    for (const tw_job *job = current->jobs; job < current->jobs + current->count; job++) {
        if (job->failed) {
            const tw_operand *node = job->nodes[job->node_count - 1];
            return tw_fail(error, TW_INVALID, "%s '%s': index %" PRId64 " is not within 0 to %" PRId64,
                           tw_known_op(node->op)->name, node->name, job->bad_index, job->index_limit - 1);
        }
    }
    return true;
}

bool tw_cpu_run(tw_device *device, tw_program *program, tw_error *error) {
    for (size_t i = 0; i < program->stage_count; i++) {
        if (!run_stage(device, &program->stages[i], error)) {
            return false;
        }
    }
    return true;
}

void tw_cpu_discard(tw_device *device, tw_program *program) {
    (void)device;
    if (program) {
        free(program->operands);
        free(program->jobs);
        free(program->stages);
        free(program);
    }
}
