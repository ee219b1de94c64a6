// Streams, events and graphs. A stream's work is done only when something waits for it.
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "core/list.h"
#include "tests/emulation/emulation.h"

typedef enum {
    FILL,
    COPY,
    LAUNCH,
    MARK,
    AWAIT
} task_kind;

// A place in a stream. Events and tasks share it, since an event may be recorded again while a wait for it is pending.
typedef struct {
    size_t users;
    struct emulated_stream *stream; // NULL once it has been passed
    int64_t time;
} mark;

typedef struct {
    tw_item item;
    task_kind kind;
    void *to;
    const void *from;
    size_t size;
    int value;
    mark *place;
    tw_emulated_launch launch;
} task;

struct emulated_graph {
    tw_list launches;
};

struct emulated_stream {
    int gpu;
    bool has_marks; // HIP would refuse to wait for them during a capture
    tw_list pending;
    struct emulated_graph *capture;
};

struct emulated_event {
    int gpu;
    bool is_timed;
    mark *place;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *copy_of(const void *original, size_t size) {
    void *copy = malloc(size);
    TW_DEMAND(copy);
    return memcpy(copy, original, size);
}

#define NEW(type, ...) copy_of(&(type){__VA_ARGS__}, sizeof(type))
#define MAY_FAIL(name)                                                                                                 \
    if (tw_emulation_fails(name)) {                                                                                    \
        return cudaErrorLaunchFailure;                                                                                 \
    }

// ---- Doing the work, with the lock held

static void let_go(mark *place) {
    if (place && --place->users == 0) {
        free(place);
    }
}

static void do_next(struct emulated_stream *stream);

static void reach(const mark *place) {
    while (place && place->stream) {
        do_next(place->stream);
    }
}

static void do_next(struct emulated_stream *stream) {
    task *next = tw_list_pop(&stream->pending);
    if (next->kind == FILL) {
        memset(next->to, next->value, next->size);
    } else if (next->kind == COPY) {
        memcpy(next->to, next->from, next->size);
    } else if (next->kind == LAUNCH) {
        tw_emulation_run(&next->launch);
    } else if (next->kind == MARK) {
        next->place->stream = NULL;
        next->place->time = tw_now();
    } else {
        reach(next->place);
    }
    let_go(next->place);
    free(next);
}

// ---- Streams

static cudaError_t enqueue(cudaStream_t stream, task added) {
    TW_DEMAND(stream->gpu == tw_emulation_current_gpu() && (!stream->capture || added.kind == LAUNCH));
    pthread_mutex_lock(&lock);
    tw_list_push(stream->capture ? &stream->capture->launches : &stream->pending, copy_of(&added, sizeof added));
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    MAY_FAIL(NULL)
    TW_DEMAND(flags == cudaStreamNonBlocking);
    *stream = NEW(struct emulated_stream, .gpu = tw_emulation_current_gpu());
    return cudaSuccess;
}

// After a failure, work is dropped and its marks count as passed.
static void abandon(cudaStream_t stream) {
    pthread_mutex_lock(&lock);
    for (task *next; (next = tw_list_pop(&stream->pending));) {
        if (next->kind == MARK) {
            next->place->stream = NULL;
        }
        let_go(next->place);
        free(next);
    }
    pthread_mutex_unlock(&lock);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    TW_DEMAND(!stream->capture);
    abandon(stream);
    free(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    TW_DEMAND(!stream->capture);
    MAY_FAIL(NULL)
    pthread_mutex_lock(&lock);
    while (stream->pending.count) {
        do_next(stream);
    }
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
    MAY_FAIL(NULL)
    TW_DEMAND(tw_emulation_owner(to, size) == stream->gpu);
    return enqueue(stream, (task){.kind = FILL, .to = to, .size = size, .value = value});
}

// The host's side must be pinned, or the real call would not return before the copy is done.
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) {
    MAY_FAIL(kind == cudaMemcpyDeviceToHost ? "cudaMemcpyDeviceToHost" : NULL)
    TW_DEMAND(tw_emulation_owner(to, size) == (kind == cudaMemcpyDeviceToHost ? TW_PINNED : stream->gpu));
    TW_DEMAND(tw_emulation_owner(from, size) == (kind == cudaMemcpyHostToDevice ? TW_PINNED : stream->gpu));
    return enqueue(stream, (task){.kind = COPY, .to = to, .from = from, .size = size});
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t size,
                                cudaStream_t stream) {
    MAY_FAIL(__func__)
    TW_DEMAND(tw_emulation_owner(to, size) == to_device && tw_emulation_owner(from, size) == from_device);
    return enqueue(stream, (task){.kind = COPY, .to = to, .from = from, .size = size - tw_emulation.garbles_peers});
}

cudaError_t cudaLaunchKernel(const void *function, dim3 blocks, dim3 threads, void **parameters, size_t shared,
                             cudaStream_t stream) {
    MAY_FAIL(__func__)
    TW_DEMAND(blocks.x > 0 && blocks.y * blocks.z * threads.y * threads.z == 1 && shared == 0);
    TW_DEMAND(threads.x <= TW_WIDE_THREADS && threads.x % tw_emulation.lanes == 0);
    const tw_emulated_launch launch = {(void (*)(tw_kernel_arguments, uint32_t))function,
                                       *(tw_kernel_arguments *)parameters[0], *(uint32_t *)parameters[1], blocks.x,
                                       threads.x};
    return enqueue(stream, (task){.kind = LAUNCH, .launch = launch});
}

// ---- Events

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    MAY_FAIL(NULL)
    *event = NEW(struct emulated_event, .gpu = tw_emulation_current_gpu(), .is_timed = flags != cudaEventDisableTiming);
    return cudaSuccess;
}

static void move_event(cudaEvent_t event, mark *place) {
    pthread_mutex_lock(&lock);
    let_go(event->place);
    event->place = place;
    pthread_mutex_unlock(&lock);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    move_event(event, NULL);
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    MAY_FAIL(NULL)
    TW_DEMAND(event->gpu == stream->gpu);
    stream->has_marks = true;
    move_event(event, NEW(mark, .users = 2, .stream = stream));
    return enqueue(stream, (task){.kind = MARK, .place = event->place});
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    MAY_FAIL(NULL)
    TW_DEMAND(event->place && flags == 0);
    pthread_mutex_lock(&lock);
    event->place->users++;
    pthread_mutex_unlock(&lock);
    return enqueue(stream, (task){.kind = AWAIT, .place = event->place});
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    MAY_FAIL(NULL)
    pthread_mutex_lock(&lock);
    reach(event->place);
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    MAY_FAIL(NULL)
    TW_DEMAND(start->is_timed && end->is_timed && !start->place->stream && !end->place->stream);
    *milliseconds = (float)(end->place->time - start->place->time) / TW_MILLISECOND;
    return cudaSuccess;
}

// ---- Graphs

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int mode) {
    MAY_FAIL(__func__)
    TW_DEMAND(!stream->capture && !stream->has_marks && mode == cudaStreamCaptureModeRelaxed);
    stream->capture = NEW(struct emulated_graph, .launches = {0});
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    TW_DEMAND(stream->capture);
    *graph = stream->capture;
    stream->capture = NULL;
    if (tw_emulation_fails(NULL)) {
        cudaGraphDestroy(*graph);
        *graph = NULL;
    }
    return *graph ? cudaSuccess : cudaErrorLaunchFailure;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags) {
    MAY_FAIL(NULL)
    TW_DEMAND(flags == 0);
    *executable = NEW(struct emulated_graph, .launches = {0});
    for (const tw_item *next = graph->launches.first; next; next = next->next) {
        tw_list_push(&(*executable)->launches, copy_of(next, sizeof(task)));
    }
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    MAY_FAIL(__func__)
    for (const tw_item *next = executable->launches.first; next; next = next->next) {
        enqueue(stream, *(const task *)next);
    }
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    while (graph->launches.count) {
        free(tw_list_pop(&graph->launches));
    }
    free(graph);
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    return cudaGraphDestroy(executable);
}
