#include "backends/gpu/program.h"

#include "backends/gpu/device.h"
#include "backends/gpu/instances.h"
#include "core/clock.h"
#include "core/memory.h"

#define MOST_WORKGROUPS (1u << 23) // in one launch, since HIP counts all its threads in 32 bits

struct tw_program {
    tw_launches launches;
    tw_scratch *scratch;
    tw_buffer **buffers; // each that it uses, once
    size_t buffer_count, buffer_capacity;
    GPU(GraphExec_t) replay; // null if there are no launches
};

static bool note_buffer(tw_program *self, tw_buffer *buffer) {
    for (size_t i = 0; i < self->buffer_count; i++) {
        if (self->buffers[i] == buffer) {
            return true;
        }
    }
    tw_buffer **grown = tw_grow(self->buffers, &self->buffer_capacity, self->buffer_count + 1, sizeof(tw_buffer *));
    if (grown) {
        self->buffers = grown;
        self->buffers[self->buffer_count++] = buffer;
    }
    return grown;
}

static bool find_addresses(const tw_device *device, tw_program *self, tw_buffer *const *buffers) {
    for (tw_launch *launch = self->launches.items; launch < self->launches.items + self->launches.count; launch++) {
        launch->arguments.fault = (uintptr_t)device->fault_on_gpu;
        for (size_t slot = 0; slot < TW_OPERANDS; slot++) {
            const tw_location *at = &launch->locations[slot];
            tw_buffer *buffer = !at->span                  ? NULL
                                : at->buffer == TW_SCRATCH ? self->scratch->buffer
                                                           : buffers[at->buffer];
            if (buffer && !note_buffer(self, buffer)) {
                return false;
            }
            launch->arguments.operands[slot].address = buffer ? (uintptr_t)(buffer->data + at->offset) : 0;
        }
    }
    return true;
}

// One stream keeps the order. A graph without branches has the least delay between its kernels.
static bool start(tw_gpu_stream stream, tw_launch *launch, tw_error *error) {
    const dim3 threads = {tw_kernel_threads(launch->kernel), 1, 1};
    const void *function = tw_gpu_instance_for(launch)->function;
    for (uint32_t first = 0; first < launch->workgroups; first += MOST_WORKGROUPS) {
        const dim3 workgroups = {TW_MIN(launch->workgroups - first, MOST_WORKGROUPS), 1, 1};
        void *parameters[] = {&launch->arguments, &first};
        if (!tw_gpu_check(GPU(LaunchKernel)(function, workgroups, threads, parameters, 0, stream), "launch it",
                          error)) {
            return tw_fail_within(error, "the kernel %s, for %s", tw_kernel_name(launch->kernel), launch->label);
        }
    }
    return true;
}

// Other threads go on with their own GPUs meanwhile. A capture must be ended even if it has failed.
static bool capture(tw_device *device, tw_program *self, tw_error *error) {
    tw_gpu_stream stream = device->capturing;
    if (!tw_gpu_enter(device, error) ||
        !tw_gpu_check(GPU(StreamBeginCapture)(stream, GPU(StreamCaptureModeRelaxed)), "capture a graph", error)) {
        return false;
    }
    bool captured = true;
    for (size_t i = 0; captured && i < self->launches.count; i++) {
        captured = start(stream, &self->launches.items[i], error);
    }
    GPU(Graph_t) graph = NULL;
    const tw_gpu_result ended = GPU(StreamEndCapture)(stream, &graph);
    captured = captured && tw_gpu_check(ended, "capture a graph", error) &&
               tw_gpu_check(tw_gpu_instantiate(&self->replay, graph), "prepare a graph", error);
    if (graph) {
        tw_gpu_ignore(GPU(GraphDestroy)(graph));
    }
    return captured;
}

static bool build(tw_device *device, tw_program *self, tw_buffer *const *buffers, tw_error *error) {
    return tw_scratch_take(&device->scratch, self->launches.scratch, &self->scratch, error) &&
           (find_addresses(device, self, buffers) || tw_fail_memory(error)) && capture(device, self, error);
}

bool tw_gpu_compile(tw_device *device, const tw_graph *graph, tw_buffer *const *buffers, tw_program **program,
                    tw_error *error) {
    tw_program *self = tw_new(tw_program);
    if (!self) {
        return tw_fail_memory(error);
    }
    if (!tw_lower(&self->launches, graph, &device->gpu->traits, error) ||
        (self->launches.count && !build(device, self, buffers, error))) {
        tw_gpu_discard(device, self);
        return false;
    }
    *program = self;
    return true;
}

static bool use_buffers(tw_device *device, const tw_program *program, tw_error *error) {
    for (size_t i = 0; i < program->buffer_count; i++) {
        program->buffers[i]->used_in = device->period;
    }
    return tw_gpu_use(device, NULL, error);
}

bool tw_gpu_run(tw_device *device, tw_program *program, tw_error *error) {
    return !program->replay ||
           (use_buffers(device, program, error) &&
            tw_gpu_check(GPU(GraphLaunch)(program->replay, device->streams[TW_GPU_COMPUTE]), "run a graph", error));
}

void tw_gpu_discard(tw_device *device, tw_program *program) {
    tw_gpu_drain(device);
    if (program->replay) {
        tw_gpu_ignore(GPU(GraphExecDestroy)(program->replay));
    }
    tw_scratch_give_back(&device->scratch, program->scratch);
    tw_launches_free(&program->launches);
    free(program->buffers);
    free(program);
}

// ---- Profiles

// Mark `n` is the time at which `n` launches had finished.
static bool run_marked(tw_device *device, tw_program *program, tw_gpu_event *marks, tw_error *error) {
    const tw_launches *list = &program->launches;
    bool going = use_buffers(device, program, error);
    for (size_t i = 0; going && i <= list->count; i++) {
        going = tw_gpu_check(GPU(EventCreateWithFlags)(&marks[i], 0), "make an event", error);
    }
    for (size_t i = 0; going && i <= list->count; i++) {
        going = tw_gpu_check(GPU(EventRecord)(marks[i], device->streams[TW_GPU_COMPUTE]), "time a kernel", error) &&
                (i == list->count || start(device->streams[TW_GPU_COMPUTE], &list->items[i], error));
    }
    return going && tw_gpu_wait(device, error);
}

// The two clocks are matched by taking the last kernel to have ended just now.
static bool report(const tw_launches *list, const tw_gpu_event *marks, tw_kernel_visitor *visit, void *context,
                   tw_error *error) {
    const int64_t now = tw_now();
    for (size_t i = 0; i < list->count; i++) {
        float ago[2];
        for (size_t end = 0; end < 2; end++) {
            if (!tw_gpu_check(GPU(EventElapsedTime)(&ago[end], marks[i + end], marks[list->count]), "time a kernel",
                              error)) {
                return false;
            }
        }
        visit(context, list->items[i].label, tw_launch_tensor(&list->items[i]),
              now - (int64_t)((double)ago[0] * TW_MILLISECOND), now - (int64_t)((double)ago[1] * TW_MILLISECOND));
    }
    return true;
}

bool tw_gpu_profile(tw_device *device, tw_program *program, tw_kernel_visitor *visit, void *context, tw_error *error) {
    const size_t count = program->launches.count + 1;
    tw_gpu_event *marks = tw_alloc_zeroed(count, sizeof(tw_gpu_event));
    if (!marks) {
        return tw_fail_memory(error);
    }
    const bool ran =
        run_marked(device, program, marks, error) && report(&program->launches, marks, visit, context, error);
    for (size_t i = 0; i < count && marks[i]; i++) {
        tw_gpu_ignore(GPU(EventDestroy)(marks[i]));
    }
    free(marks);
    return ran;
}
