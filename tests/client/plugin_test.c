// The plugin through ggml's own interface. tests/e2e/test_plugin.py runs this with four devices: a CPU worker, another
// CPU worker, and a worker with two mock GPUs.
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/suite.h"

#define DEVICES 4
#define MOCK_GPU 2

// A device with some tensors on it.
typedef struct {
    ggml_backend_t backend;
    struct ggml_context *context;
    ggml_backend_buffer_t buffer;
} bench;

static bench open_bench(size_t device) {
    return (bench){
        .backend = ggml_backend_dev_init(ggml_backend_reg_dev_get(ggml_backend_reg_by_name("RPC"), device), NULL),
        .context = ggml_init((struct ggml_init_params){.mem_size = 64 * TW_MIB, .no_alloc = true}),
    };
}

static void allocate(bench *self) {
    self->buffer = ggml_backend_alloc_ctx_tensors(self->context, self->backend);
    TW_REQUIRE(self->buffer);
}

static void close_bench(bench *self) {
    ggml_backend_buffer_free(self->buffer);
    ggml_backend_free(self->backend);
    ggml_free(self->context);
}

static struct ggml_cgraph *graph_of(bench *self, struct ggml_tensor *result, size_t size) {
    struct ggml_cgraph *graph = ggml_new_graph_custom(self->context, size, false);
    ggml_build_forward_expand(graph, result);
    return graph;
}

static uint8_t *random_bytes(size_t size, uint64_t seed) {
    uint8_t *bytes = malloc(size + sizeof seed);
    TW_REQUIRE(bytes);
    for (size_t i = 0; i < size; i += sizeof seed) {
        const uint64_t word = tw_random(&seed);
        memcpy(bytes + i, &word, sizeof word);
    }
    return bytes;
}

static bool holds_bytes(const struct ggml_tensor *tensor, const void *expected) {
    uint8_t *actual = malloc(ggml_nbytes(tensor));
    ggml_backend_tensor_get(tensor, actual, 0, ggml_nbytes(tensor));
    const bool equal = actual && memcmp(actual, expected, ggml_nbytes(tensor)) == 0;
    free(actual);
    return equal;
}

static float first_of(const struct ggml_tensor *tensor) {
    float value;
    ggml_backend_tensor_get(tensor, &value, 0, sizeof value);
    return value;
}

static void writes_fills_and_views_land_where_they_should(void) {
    enum {
        SIZE = 3 * 1024 * 1024 + 17
    };
    for (size_t device = 0; device < DEVICES; device += MOCK_GPU) {
        bench remote = open_bench(device);
        struct ggml_tensor *whole = ggml_new_tensor_1d(remote.context, GGML_TYPE_I8, SIZE);
        struct ggml_tensor *part = ggml_view_1d(remote.context, whole, 1000, SIZE / 2);
        allocate(&remote);
        uint8_t *expected = random_bytes(SIZE, 1);
        ggml_backend_tensor_set(whole, expected, 0, SIZE);
        ggml_backend_tensor_memset(whole, 7, 5, 2 * TW_MIB);
        memset(expected + 5, 7, 2 * TW_MIB);
        ggml_backend_tensor_set(part, "view", 10, 4);
        memcpy(expected + SIZE / 2 + 10, (char[]){'v', 'i', 'e', 'w'}, 4);
        CU_ASSERT(holds_bytes(whole, expected));
        CU_ASSERT(holds_bytes(part, expected + SIZE / 2));
        ggml_backend_buffer_clear(remote.buffer, 9);
        CU_ASSERT(holds_bytes(whole, memset(expected, 9, SIZE)));
        free(expected);
        close_bench(&remote);
    }
}

static void new_gpu_memory_holds_nobodys_data(void) {
    static const uint8_t zeros[4096];
    bench remote = open_bench(MOCK_GPU);
    struct ggml_tensor *fresh = ggml_new_tensor_1d(remote.context, GGML_TYPE_I8, sizeof zeros);
    allocate(&remote);
    CU_ASSERT(holds_bytes(fresh, zeros));
    close_bench(&remote);
}

// The first bytes miss the cache and arrive late; the second are in it already, and must still win.
static void the_last_write_to_weights_wins(void) {
    enum {
        SIZE = 2 * 1024 * 1024
    };
    bench remote = open_bench(0);
    struct ggml_tensor *weights = ggml_new_tensor_1d(remote.context, GGML_TYPE_I8, SIZE);
    allocate(&remote);
    ggml_backend_buffer_set_usage(remote.buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    uint8_t *cached = random_bytes(SIZE, 2);
    uint8_t *fresh = random_bytes(SIZE, 3);
    ggml_backend_tensor_set(weights, cached, 0, SIZE);
    CU_ASSERT(holds_bytes(weights, cached));
    ggml_backend_tensor_set(weights, fresh, 0, SIZE);
    ggml_backend_tensor_set(weights, cached, 0, SIZE);
    CU_ASSERT(holds_bytes(weights, cached));
    free(cached);
    free(fresh);
    close_bench(&remote);
}

static void an_event_covers_the_reads_before_it(void) {
    bench remote = open_bench(0);
    struct ggml_tensor *value = ggml_new_tensor_1d(remote.context, GGML_TYPE_F32, 1);
    allocate(&remote);
    float reused = 1;
    float first = 0;
    float second = 0;
    ggml_backend_event_t event = ggml_backend_event_new(ggml_backend_get_device(remote.backend));
    ggml_backend_tensor_set_async(remote.backend, value, &reused, 0, sizeof reused);
    ggml_backend_tensor_get_async(remote.backend, value, &first, 0, sizeof first);
    ggml_backend_event_record(event, remote.backend);
    reused = 2;
    ggml_backend_tensor_set_async(remote.backend, value, &reused, 0, sizeof reused);
    ggml_backend_tensor_get_async(remote.backend, value, &second, 0, sizeof second);
    ggml_backend_event_synchronize(event);
    CU_ASSERT_EQUAL(first, 1);
    ggml_backend_synchronize(remote.backend);
    CU_ASSERT_EQUAL(second, 2);
    ggml_backend_event_free(event);
    close_bench(&remote);
}

// llama.cpp frees its output buffer without waiting, while other contexts may go on using the device.
static void a_read_that_nobody_waits_for_writes_nothing(void) {
    bench remote = open_bench(0);
    struct ggml_tensor *value = ggml_new_tensor_1d(remote.context, GGML_TYPE_F32, 1);
    allocate(&remote);
    ggml_backend_tensor_set(value, &(float){7}, 0, sizeof(float));
    float arrived = 0;
    float in_flight = 0;
    float awaited = 0;
    ggml_backend_t leaving = ggml_backend_dev_init(ggml_backend_get_device(remote.backend), NULL);
    ggml_backend_tensor_get_async(leaving, value, &arrived, 0, sizeof(float));
    ggml_backend_tensor_get_async(remote.backend, value, &awaited, 0, sizeof(float));
    CU_ASSERT_EQUAL(first_of(value), 7);
    ggml_backend_tensor_get_async(leaving, value, &in_flight, 0, sizeof(float));
    ggml_backend_free(leaving);
    CU_ASSERT_EQUAL(first_of(value), 7);
    ggml_backend_synchronize(remote.backend);
    CU_ASSERT(arrived == 0 && in_flight == 0 && awaited == 7);
    close_bench(&remote);
}

// The scheduler of ggml 1.0 does this, and then may use the memory for something else.
static void a_prefetch_that_nobody_waits_for_lands_before_the_next_run_returns(void) {
    bench remote = open_bench(0);
    struct ggml_tensor *value = ggml_new_tensor_1d(remote.context, GGML_TYPE_F32, 1);
    struct ggml_cgraph *graph = graph_of(&remote, ggml_sqr(remote.context, value), 8);
    allocate(&remote);
    ggml_backend_tensor_set(value, &(float){7}, 0, sizeof(float));
    float memory = 0;
    ggml_backend_event_t event = ggml_backend_event_new(ggml_backend_get_device(remote.backend));
    ggml_backend_tensor_get_async(remote.backend, value, &memory, 0, sizeof memory);
    ggml_backend_event_record(event, remote.backend);
    CU_ASSERT_EQUAL(ggml_backend_graph_compute_async(remote.backend, graph), GGML_STATUS_SUCCESS);
    CU_ASSERT_EQUAL(memory, 7);
    memory = 3;
    ggml_backend_synchronize(remote.backend);
    CU_ASSERT_EQUAL(memory, 3);
    ggml_backend_event_free(event);
    close_bench(&remote);
}

#define LAYERS 12
#define LAYER_BYTES (512 * TW_KIB)

// Changes the same bytes of a layer and of its copy, in one of the ways that a program can.
static void change_layer(bench *remote, struct ggml_tensor *const *layers, struct ggml_cgraph *const *negations,
                         uint8_t *copies, uint64_t *seed) {
    const size_t layer = tw_random(seed) % LAYERS, other = (layer + 1) % LAYERS;
    uint8_t *copy = copies + layer * LAYER_BYTES;
    const uint8_t value = (uint8_t)(tw_random(seed) % 0x70); // never part of a NaN
    switch (tw_random(seed) % 5) {
    case 0:
        ggml_backend_tensor_set(layers[layer], memset(copy, value, LAYER_BYTES), 0, LAYER_BYTES);
        break;
    case 1:
        ggml_backend_tensor_memset(layers[layer], value, 0, LAYER_BYTES);
        memset(copy, value, LAYER_BYTES);
        break;
    case 2:
        ggml_backend_tensor_copy(layers[other], layers[layer]);
        memcpy(copy, copies + other * LAYER_BYTES, LAYER_BYTES);
        break;
    case 3:
        CU_ASSERT_EQUAL(ggml_backend_graph_compute(remote->backend, negations[layer]), GGML_STATUS_SUCCESS);
        for (size_t sign = sizeof(float) - 1; sign < LAYER_BYTES; sign += sizeof(float)) {
            copy[sign] ^= 0x80;
        }
        break;
    default:
        ggml_backend_buffer_clear(remote->buffer, value);
        memset(copies, value, LAYERS * LAYER_BYTES);
    }
}

static void reading_ahead_never_gives_stale_or_misplaced_bytes(void) {
    bench remote = open_bench(0);
    struct ggml_tensor *layers[LAYERS];
    struct ggml_cgraph *negations[LAYERS];
    for (size_t layer = 0; layer < LAYERS; layer++) {
        layers[layer] = ggml_new_tensor_1d(remote.context, GGML_TYPE_F32, LAYER_BYTES / sizeof(float));
        negations[layer] = graph_of(&remote, ggml_neg_inplace(remote.context, layers[layer]), 8);
    }
    allocate(&remote);
    uint8_t *copies = random_bytes(LAYERS * LAYER_BYTES, 5), *actual = malloc(LAYER_BYTES);
    TW_REQUIRE(actual);
    uint64_t seed = 6;
    size_t wrong = 0;
    for (int round = 0; round < 60; round++) {
        for (size_t layer = 0; round % 6 == 0 && layer < LAYERS; layer++) {
            uint8_t *copy = copies + layer * LAYER_BYTES;
            for (size_t at = 0; at < LAYER_BYTES; at++) {
                copy[at] = (uint8_t)((at * 7 + at / 251 + layer * 31 + (size_t)round) % 0x70);
            }
            ggml_backend_tensor_set(layers[layer], copy, 0, LAYER_BYTES);
        }
        // Every layer is read in the same places, save for a stray one now and then, and in one pass or two.
        const uint64_t pattern = tw_random(&seed), gap = UINT64_C(1) << tw_random(&seed) % 18;
        const size_t passes = 1 + tw_random(&seed) % 2;
        for (size_t turn = 0; turn < LAYERS; turn++) {
            const size_t layer = turn * passes % LAYERS + turn * passes / LAYERS;
            uint64_t places = pattern + (tw_random(&seed) % 8 == 0);
            for (size_t run = 0, at = tw_random(&places) % gap; run < 10 && at < LAYER_BYTES; run++) {
                const size_t size = 1 + tw_random(&places) % TW_MIN(gap, LAYER_BYTES - at);
                ggml_backend_tensor_get(layers[layer], actual, at, size);
                wrong += memcmp(actual, copies + layer * LAYER_BYTES + at, size) != 0;
                at += size + tw_random(&places) % gap;
            }
            if (tw_random(&seed) % 12 == 0) {
                change_layer(&remote, layers, negations, copies, &seed);
            }
        }
    }
    CU_ASSERT_EQUAL(wrong, 0);
    free(actual);
    free(copies);
    close_bench(&remote);
}

static int status_of_child(bench *remote, const struct ggml_tensor *tensor_to_read) {
    fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
        if (tensor_to_read) {
            first_of(tensor_to_read);
        }
        ggml_backend_synchronize(remote->backend);
        close_bench(remote);
        _exit(0);
    }
    int status = -1;
    CU_ASSERT_EQUAL(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void a_forked_child_may_free_a_device_but_not_use_it(void) {
    bench remote = open_bench(0);
    struct ggml_tensor *value = ggml_new_tensor_1d(remote.context, GGML_TYPE_F32, 1);
    allocate(&remote);
    ggml_backend_tensor_set(value, &(float){9}, 0, sizeof(float));
    CU_ASSERT_EQUAL(status_of_child(&remote, NULL), 0);
    CU_ASSERT_EQUAL(status_of_child(&remote, value), 78);
    CU_ASSERT_EQUAL(first_of(value), 9);
    close_bench(&remote);
}

static ggml_backend_dev_t interrupted_device;
static _Atomic int interruptions_answered;
static _Atomic bool is_done_reading;

static void ask_for_memory(int signal_number) {
    (void)signal_number;
    size_t free_bytes, total_bytes;
    ggml_backend_dev_memory(interrupted_device, &free_bytes, &total_bytes); // NOLINT(bugprone-signal-handler)
    interruptions_answered += free_bytes > 0 && free_bytes <= total_bytes;
}

static void *interrupt(void *thread) {
    while (!is_done_reading) {
        pthread_kill(*(pthread_t *)thread, SIGINT);
        usleep(200);
    }
    return NULL;
}

// llama.cpp's handler for Ctrl-C does this.
static void a_signal_handler_may_ask_for_memory_during_any_wait(void) {
    bench remote = open_bench(0);
    struct ggml_tensor *value = ggml_new_tensor_1d(remote.context, GGML_TYPE_F32, 1);
    allocate(&remote);
    interrupted_device = ggml_backend_get_device(remote.backend);
    size_t free_bytes, total_bytes;
    ggml_backend_dev_memory(interrupted_device, &free_bytes, &total_bytes);
    struct sigaction before;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = ask_for_memory}, &before);
    pthread_t reader = pthread_self(), interrupter;
    TW_REQUIRE(pthread_create(&interrupter, NULL, interrupt, &reader) == 0);
    for (int round = 0; interruptions_answered < 500; round++) {
        ggml_backend_tensor_set(value, &(float){(float)round}, 0, sizeof(float));
        CU_ASSERT_EQUAL(first_of(value), (float)round);
    }
    is_done_reading = true;
    pthread_join(interrupter, NULL);
    sigaction(SIGINT, &before, NULL);
    close_bench(&remote);
}

// ggml's CPU backend fuses a norm into the multiplication after it, and then leaves the norm's own memory alone.
static bool norm_is_computed_apart(bool used_in_another_fragment) {
    bench remote = open_bench(0);
    struct ggml_tensor *input = ggml_new_tensor_1d(remote.context, GGML_TYPE_F32, 2);
    struct ggml_tensor *norm = ggml_rms_norm(remote.context, input, 0);
    struct ggml_tensor *scaled = ggml_mul(remote.context, norm, input);
    // A fragment keeps the use counts of the whole graph. Here the node that another would hold is merely not computed.
    struct ggml_tensor *sum = ggml_add(remote.context, scaled, norm);
    struct ggml_cgraph *fragment = graph_of(&remote, used_in_another_fragment ? sum : scaled, 8);
    sum->flags &= ~GGML_TENSOR_FLAG_COMPUTE;
    allocate(&remote);
    ggml_backend_buffer_clear(remote.buffer, 0);
    ggml_backend_tensor_set(input, (float[]){4, 4}, 0, ggml_nbytes(input));
    CU_ASSERT_EQUAL(ggml_backend_graph_compute(remote.backend, fragment), GGML_STATUS_SUCCESS);
    CU_ASSERT_EQUAL(first_of(scaled), 4);
    const bool apart = first_of(norm) == 1;
    close_bench(&remote);
    return apart;
}

static void fusions_fire_unless_another_fragment_needs_the_value(void) {
    CU_ASSERT_FALSE(norm_is_computed_apart(false));
    CU_ASSERT_TRUE(norm_is_computed_apart(true));
}

static void a_fragment_may_hold_a_view_of_a_tensor_on_another_worker(void) {
    bench here = open_bench(0);
    bench there = open_bench(1);
    struct ggml_tensor *view =
        ggml_view_1d(there.context, ggml_new_tensor_1d(there.context, GGML_TYPE_F32, 64), 4, 128);
    struct ggml_tensor *input = ggml_new_tensor_1d(here.context, GGML_TYPE_F32, 1);
    struct ggml_tensor *doubled = ggml_scale(here.context, input, 2);
    struct ggml_cgraph *graph = graph_of(&here, view, 8);
    ggml_build_forward_expand(graph, doubled);
    allocate(&here);
    allocate(&there);
    ggml_backend_tensor_set(input, &(float){21}, 0, sizeof(float));
    CU_ASSERT_EQUAL(ggml_backend_graph_compute(here.backend, graph), GGML_STATUS_SUCCESS);
    CU_ASSERT_EQUAL(first_of(doubled), 42);

    // Computing from one is another matter.
    CU_ASSERT_EQUAL(ggml_backend_graph_compute(there.backend, graph), GGML_STATUS_FAILED);
    close_bench(&here);
    close_bench(&there);
}

static void a_stride_over_4_gib_and_a_tensor_without_rows_are_carried_exactly(void) {
    const size_t stride = 4 * TW_GIB + 64;
    bench remote = open_bench(0);
    struct ggml_tensor *vast = ggml_new_tensor_1d(remote.context, GGML_TYPE_F32, (int64_t)(stride / sizeof(float) + 1));
    struct ggml_tensor *ends = ggml_cont(remote.context, ggml_view_2d(remote.context, vast, 1, 2, stride, 0));
    struct ggml_tensor *nothing = ggml_sqr(remote.context, ggml_new_tensor_2d(remote.context, GGML_TYPE_F32, 1, 0));
    struct ggml_tensor *joined = ggml_concat(remote.context, nothing, ends, 1);
    allocate(&remote);
    ggml_backend_tensor_set(vast, &(float){3}, 0, sizeof(float));
    ggml_backend_tensor_set(vast, &(float){-1}, 64, sizeof(float));
    ggml_backend_tensor_set(vast, &(float){5}, stride, sizeof(float));
    CU_ASSERT_EQUAL(ggml_backend_graph_compute(remote.backend, graph_of(&remote, joined, 16)), GGML_STATUS_SUCCESS);
    CU_ASSERT(holds_bytes(joined, (float[]){3, 5}));
    close_bench(&remote);
}

static void a_gpu_finds_a_buffer_behind_a_source_without_rows(void) {
    bench remote = open_bench(MOCK_GPU);
    struct ggml_tensor *row = ggml_new_tensor_1d(remote.context, GGML_TYPE_F32, 1);
    struct ggml_tensor *joined = ggml_concat(remote.context, ggml_view_2d(remote.context, row, 1, 0, 4, 0), row, 1);
    allocate(&remote);
    ggml_backend_tensor_set(row, &(float){6}, 0, sizeof(float));
    CU_ASSERT_EQUAL(ggml_backend_graph_compute(remote.backend, graph_of(&remote, joined, 8)), GGML_STATUS_SUCCESS);
    CU_ASSERT_EQUAL(first_of(joined), 6);
    close_bench(&remote);
}

static void a_refused_allocation_leaves_the_device_usable(void) {
    bench remote = open_bench(0);
    CU_ASSERT_PTR_NULL(ggml_backend_alloc_buffer(remote.backend, 100 * 1024 * TW_GIB));
    struct ggml_tensor *value = ggml_new_tensor_1d(remote.context, GGML_TYPE_F32, 1);
    allocate(&remote);
    ggml_backend_tensor_set(value, &(float){8}, 0, sizeof(float));
    CU_ASSERT_EQUAL(first_of(value), 8);
    close_bench(&remote);
}

static void never_called(struct ggml_tensor *result, const struct ggml_tensor *input, int thread, int threads,
                         void *data) {
    (void)result, (void)input, (void)thread, (void)threads, (void)data;
}

static void an_op_with_a_function_pointer_never_crosses(void) {
    bench remote = open_bench(0);
    struct ggml_tensor *input = ggml_new_tensor_1d(remote.context, GGML_TYPE_F32, 1);
    struct ggml_tensor *custom = ggml_map_custom1(remote.context, input, never_called, 1, NULL);
    allocate(&remote);
    CU_ASSERT_FALSE(ggml_backend_supports_op(remote.backend, custom));
    CU_ASSERT_EQUAL(ggml_backend_graph_compute(remote.backend, graph_of(&remote, custom, 8)), GGML_STATUS_FAILED);
    close_bench(&remote);
}

static void a_parameter_that_the_worker_does_not_know_is_declined(void) {
    bench remote = open_bench(0);
    struct ggml_tensor *rope = ggml_rope(remote.context, ggml_new_tensor_3d(remote.context, GGML_TYPE_F32, 8, 1, 1),
                                         ggml_new_tensor_1d(remote.context, GGML_TYPE_I32, 1), 4, 0);
    CU_ASSERT_TRUE(ggml_backend_supports_op(remote.backend, rope));
    rope->op_params[15] = 2; // the offset that ggml 0.21 added
    CU_ASSERT_FALSE(ggml_backend_supports_op(remote.backend, rope));
    close_bench(&remote);
}

// More than the worker would keep, so this passes only if the client has it forget some, and remembers which.
static void endless_different_graphs_stay_right(void) {
    bench remote = open_bench(0);
    struct ggml_tensor *sum = ggml_new_tensor_1d(remote.context, GGML_TYPE_F32, 1);
    struct ggml_tensor *step = ggml_scale_bias_inplace(remote.context, sum, 1, 0);
    struct ggml_cgraph *graph = graph_of(&remote, step, 8);
    allocate(&remote);
    ggml_backend_buffer_clear(remote.buffer, 0);
    float expected = 0;
    for (int i = 0; i < 6000; i++) {
        const float addend = (float)(i % 5000 - 2500);
        memcpy(&step->op_params[1], &addend, sizeof addend);
        TW_REQUIRE(ggml_backend_graph_compute_async(remote.backend, graph) == GGML_STATUS_SUCCESS);
        expected += addend;
    }
    CU_ASSERT_EQUAL(first_of(sum), expected);
    close_bench(&remote);
}

// Names that do not compress make its definition several chunks long.
static void a_graph_of_forty_thousand_nodes_runs(void) {
    enum {
        NODES = 40000
    };
    bench remote = open_bench(0);
    struct ggml_tensor *input = ggml_new_tensor_1d(remote.context, GGML_TYPE_F32, 1);
    struct ggml_tensor *last = input;
    struct ggml_cgraph *graph = graph_of(&remote, input, NODES + 1);
    uint64_t seed = 4;
    for (int i = 0; i < NODES; i++) {
        last = ggml_add(remote.context, last, input);
        for (size_t at = 0; at < sizeof last->name - 1; at++) {
            last->name[at] = (char)('!' + tw_random(&seed) % 90);
        }
        ggml_build_forward_expand(graph, last);
    }
    allocate(&remote);
    ggml_backend_tensor_set(input, &(float){1}, 0, sizeof(float));
    CU_ASSERT_EQUAL(ggml_backend_graph_compute(remote.backend, graph), GGML_STATUS_SUCCESS);
    CU_ASSERT_EQUAL(first_of(last), NODES + 1);
    close_bench(&remote);
}

typedef struct {
    size_t size;
    int copies;
    uint64_t seed;
    bool right;
} shuffle;

// Copies at random among two tensors on each device, waiting for nothing until the end.
static void *run_shuffle(void *argument) {
    enum {
        TENSORS = 2 * DEVICES
    };
    shuffle *plan = argument;
    bench benches[DEVICES];
    struct ggml_tensor *tensors[TENSORS];
    size_t origin[TENSORS];
    uint8_t *bytes = random_bytes(plan->size + TENSORS, plan->seed);
    for (size_t device = 0; device < DEVICES; device++) {
        benches[device] = open_bench(device);
        tensors[device] = ggml_new_tensor_1d(benches[device].context, GGML_TYPE_I8, (int64_t)plan->size);
        tensors[DEVICES + device] = ggml_dup_tensor(benches[device].context, tensors[device]);
        benches[device].buffer = ggml_backend_alloc_ctx_tensors(benches[device].context, benches[device].backend);
    }
    plan->right = true;
    for (int copy = 0; copy < plan->copies; copy++) {
        // Fresh contents now and then, or soon all would be alike.
        for (size_t i = 0; i < TENSORS && copy % 12 == 0; i++) {
            ggml_backend_tensor_set(tensors[i], bytes + (origin[i] = i), 0, plan->size);
        }
        const size_t from = tw_random(&plan->seed) % TENSORS;
        const size_t to = tw_random(&plan->seed) % TENSORS;
        ggml_backend_tensor_copy_async(benches[from % DEVICES].backend, benches[to % DEVICES].backend, tensors[from],
                                       tensors[to]);
        origin[to] = origin[from];
    }
    for (size_t i = 0; i < TENSORS; i++) {
        plan->right &= holds_bytes(tensors[i], bytes + origin[i]);
    }
    for (size_t device = 0; device < DEVICES; device++) {
        close_bench(&benches[device]);
    }
    free(bytes);
    return NULL;
}

static void no_arrangement_of_copies_from_several_threads_deadlocks(void) {
    shuffle plans[] = {
        {40, 2400, 1, false}, {70000, 480, 2, false}, {3 * TW_MIB, 36, 3, false}, {40 * TW_MIB, 12, 4, false}};
    pthread_t threads[TW_COUNT(plans)];
    for (size_t i = 0; i < TW_COUNT(plans); i++) {
        TW_REQUIRE(pthread_create(&threads[i], NULL, run_shuffle, &plans[i]) == 0);
    }
    for (size_t i = 0; i < TW_COUNT(plans); i++) {
        pthread_join(threads[i], NULL);
        CU_ASSERT(plans[i].right);
    }
}

TW_SUITE(TW_TEST(writes_fills_and_views_land_where_they_should), TW_TEST(new_gpu_memory_holds_nobodys_data),
         TW_TEST(the_last_write_to_weights_wins), TW_TEST(an_event_covers_the_reads_before_it),
         TW_TEST(a_read_that_nobody_waits_for_writes_nothing),
         TW_TEST(a_prefetch_that_nobody_waits_for_lands_before_the_next_run_returns),
         TW_TEST(reading_ahead_never_gives_stale_or_misplaced_bytes),
         TW_TEST(a_forked_child_may_free_a_device_but_not_use_it),
         TW_TEST(a_signal_handler_may_ask_for_memory_during_any_wait),
         TW_TEST(fusions_fire_unless_another_fragment_needs_the_value),
         TW_TEST(a_fragment_may_hold_a_view_of_a_tensor_on_another_worker),
         TW_TEST(a_stride_over_4_gib_and_a_tensor_without_rows_are_carried_exactly),
         TW_TEST(a_gpu_finds_a_buffer_behind_a_source_without_rows),
         TW_TEST(a_refused_allocation_leaves_the_device_usable), TW_TEST(an_op_with_a_function_pointer_never_crosses),
         TW_TEST(a_parameter_that_the_worker_does_not_know_is_declined), TW_TEST(endless_different_graphs_stay_right),
         TW_TEST(a_graph_of_forty_thousand_nodes_runs),
         TW_TEST(no_arrangement_of_copies_from_several_threads_deadlocks))
