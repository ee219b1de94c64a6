// Checks or times the first device of one native GPU engine, with nothing but that engine's module.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "backends/conformance/inputs.h"
#include "backends/conformance/test.h"
#include "core/clock.h"
#include "core/file.h"
#include "core/memory.h"
#include "core/rules/validate.h"
#include "core/shape.h"
#include "core/text.h"
#include "tests/bench/cublas.h"
#include "tests/bench/gpu_graphs.h"

#define USAGE "usage: tw-gpu-bench check|time|time-tiny cuda|hip|vulkan\n"
#define EXIT_UNAVAILABLE 69
#define RUNS 5
#define WARM_UP TW_SECOND // in which a GPU raises its clocks

// Llama 3 8B; and a model for trying this program on a software device.
static const tw_model_shape FULL = {32, 4096, 14336, 32, 8, 128, 128256, 4096, 512, 512 * TW_MIB};
static const tw_model_shape TINY = {1, 256, 256, 4, 2, 64, 256, 128, 16, 64 * TW_KIB};

typedef struct {
    tw_engine_device on;
    tw_device_info info;
    const tw_model_shape *model;
    double bandwidth; // bytes per nanosecond
} bench;

static void insist(bool succeeded, const tw_error *error, int status) {
    if (!succeeded) {
        printf("%s\n", error->message);
        exit(status);
    }
}

static tw_engine_device open_engine(const char *name, tw_device_info *info) {
    char file[64], path[PATH_MAX];
    tw_error error;
    tw_format(file, sizeof file, "engine-%s%s.so", strcmp(name, "reference") == 0 ? "" : "native-", name);
    insist(tw_beside_program(path, file, &error), &error, EXIT_UNAVAILABLE);
    void *module = dlopen(path, RTLD_NOW);
    tw_engine_device opened = {.engine = module ? dlsym(module, TW_ENGINE_SYMBOL) : NULL};
    if (!opened.engine) {
        printf("%s\n", dlerror());
        exit(EXIT_UNAVAILABLE);
    }
    insist(opened.engine->load(&(tw_engine_options){.threads = 4}, &error), &error, EXIT_UNAVAILABLE);
    opened.engine->describe(0, info);
    insist(opened.engine->open(0, &opened.device, &error), &error, EXIT_FAILURE);
    return opened;
}

static bool check(tw_engine_device tested) {
    tw_device_info info;
    const tw_engine_device reference = open_engine("reference", &info);
    size_t count = 0, passed = 0;
    for (tw_case next; tw_case_at(count, &next); count++) {
        tw_case_result result;
        tw_error error;
        insist(tw_test_case(&next, count, tested, reference, &result, &error), &error, EXIT_FAILURE);
        passed += result.outcome == TW_PASSED;
        if (result.outcome != TW_PASSED) {
            tw_describe_fault(error.message, sizeof error.message, &next, &result);
            printf("FAILED %s\n", error.message);
        }
    }
    reference.engine->close(reference.device);
    printf("%zu of %zu cases passed\n", passed, count);
    return passed == count;
}

// ---- Timing

// Repeats a random sample of the leaf's type. Integers stay 0, which is a valid index.
static bool fill_leaf(tw_engine_device on, tw_buffer *buffer, const tw_tensor *leaf, tw_error *error) {
    static struct {
        uint8_t *memory;
        tw_tensor tensor;
    } samples[TW_KNOWN_TYPES];
    const tw_type_info *type = tw_known_type((tw_type)leaf->type);
    if (!samples[leaf->type].memory) {
        tw_case cast = {.op = "CPY", .pattern = "1048576 < T:1048576"};
        tw_format(cast.type, sizeof cast.type, "%s", type->name);
        tw_parsed_graph parsed = tw_parse_case(&cast);
        const tw_graph graph = tw_parsed_as_graph(&parsed);
        if (!(samples[leaf->type].memory = tw_alloc(parsed.sizes[TW_NOTATION_BUFFER]))) {
            return tw_fail_memory(error);
        }
        tw_fill_leaves(samples[leaf->type].memory, &graph, 1);
        samples[leaf->type].tensor = parsed.tensors[0];
    }
    const tw_tensor *sample = &samples[leaf->type].tensor;
    const uint64_t size = tw_packed_bytes(leaf, type), piece = tw_packed_bytes(sample, type);
    bool going = true;
    for (uint64_t done = 0; going && done < size; done += piece) {
        const tw_region region = {*leaf, done, TW_MIN(piece, size - done)};
        going = on.engine->write(on.device, buffer, &region, samples[leaf->type].memory + sample->offset, error);
    }
    return going;
}

static bool fill_leaves(tw_engine_device on, tw_buffer *buffer, const tw_graph *graph, tw_error *error) {
    bool going = true;
    for (const tw_tensor *leaf = graph->tensors; going && leaf < graph->tensors + graph->count; leaf++) {
        const bool is_index = leaf->type == TW_TYPE_I32 || leaf->type == TW_TYPE_I64;
        going = leaf->op != TW_OP_NONE || is_index || fill_leaf(on, buffer, leaf, error);
    }
    return going && on.engine->wait(on.device, error);
}

// The nanoseconds for one copy of the job, in the quickest run; or 0, with a word on why. Frees the job's graph.
static double time_job(tw_engine_device on, tw_job *job) {
    const tw_graph *graph = &job->built.graph;
    const tw_buffer_sizes sizes = tw_random_graph_buffers(&job->built);
    tw_buffer *buffers[2] = {0};
    tw_program *program = NULL;
    tw_error error;
    insist(tw_validate_graph(graph, on.engine->vocabulary(), &sizes, &error), &error, EXIT_FAILURE);
    if (!on.engine->allocate(on.device, job->built.sizes[1], &buffers[1], &error)) {
        printf("  skipped: %s\n", error.message);
        tw_graph_free(&job->built.graph);
        return 0;
    }
    insist(fill_leaves(on, buffers[1], graph, &error) &&
               on.engine->compile(on.device, graph, buffers, &program, &error),
           &error, EXIT_FAILURE);
    int64_t least = INT64_MAX;
    for (int run = 0; run < RUNS; run++) {
        const int64_t start = tw_now();
        insist(on.engine->run(on.device, program, &error) && on.engine->wait(on.device, &error), &error, EXIT_FAILURE);
        const int64_t taken = tw_now() - start;
        least = TW_MIN(least, taken);
    }
    on.engine->discard(on.device, program);
    on.engine->release(on.device, buffers[1]);
    tw_graph_free(&job->built.graph);
    return (double)least / job->copies;
}

// The better of the driver's copy, counting both directions, and a matmul that only reads.
static double measure_bandwidth(const bench *self) {
    const tw_engine_device on = self->on;
    const tw_region from = {.size = self->model->streamed_bytes}, to = {.start = from.size, .size = from.size};
    tw_buffer *buffer;
    tw_error error;
    insist(on.engine->allocate(on.device, 2 * from.size, &buffer, &error), &error, EXIT_FAILURE);
    double best = 0;
    for (const int64_t end = tw_now() + WARM_UP; tw_now() < end;) {
        const int64_t start = tw_now();
        insist(on.engine->copy(on.device, buffer, &from, buffer, &to, &error) && on.engine->wait(on.device, &error),
               &error, EXIT_FAILURE);
        best = fmax(best, 2.0 * (double)from.size / (double)(tw_now() - start));
    }
    on.engine->release(on.device, buffer);
    tw_job reading = tw_matmul_job(self->model, "f32", self->model->width, 2 * self->model->feed_forward, 1);
    const double time = time_job(on, &reading);
    const double read = time > 0 ? reading.bytes / time : 0;
    printf("  memory bandwidth: the higher of %.1f GB/s in the driver's copy and %.1f in an f32 product\n", best, read);
    return fmax(best, read);
}

static void report_streaming(const bench *self, const char *what, const char *type, tw_job job) {
    const double time = time_job(self->on, &job);
    if (time > 0) {
        printf("  %-28s %-5s %10.1f us %8.1f GB/s    %3.0f%% of the bandwidth\n", what, type, time / 1000,
               job.bytes / time, 100 * job.bytes / time / self->bandwidth);
    }
}

static void report_computing(const bench *self, const char *what, const char *type, tw_job job, double rival_time) {
    const double time = time_job(self->on, &job);
    if (time > 0) {
        printf("  %-28s %-5s %10.1f us %8.2f TFLOP/s", what, type, time / 1000, job.operations / time / 1000);
        printf(rival_time > 0 ? " %3.0f%% of cuBLAS f16\n" : "\n", 100 * rival_time / time);
    }
}

static void time_matmuls(const bench *self, int depth, int outputs) {
    static const char *const TYPES[] = {"q4_0", "q4_K", "q6_K", "q8_0", "f16"};
    const tw_model_shape *model = self->model;
    char what[64];
    tw_format(what, sizeof what, "%d by %d, 1 token", outputs, depth);
    for (size_t i = 0; i < TW_COUNT(TYPES); i++) {
        report_streaming(self, what, TYPES[i], tw_matmul_job(model, TYPES[i], depth, outputs, 1));
    }
    double rival_time;
    tw_error error;
    if (!tw_time_cublas(self->info.identity, depth, outputs, model->batch, &rival_time, &error)) {
        printf("  no cuBLAS to compare with: %s\n", error.message);
        rival_time = 0;
    }
    tw_model_shape few_copies = *model;
    few_copies.streamed_bytes /= 8; // a prompt is not bound by memory
    tw_format(what, sizeof what, "%d by %d, %d tokens", outputs, depth, model->batch);
    for (size_t i = 0; i < TW_COUNT(TYPES); i++) {
        report_computing(self, what, TYPES[i], tw_matmul_job(&few_copies, TYPES[i], depth, outputs, model->batch),
                         rival_time);
    }
}

static void time_all(bench *self) {
    const tw_model_shape *model = self->model;
    self->bandwidth = measure_bandwidth(self);
    static const char *const TYPES[] = {"q4_0", "q4_K", "q8_0"};
    for (size_t i = 0; i < TW_COUNT(TYPES); i++) {
        report_streaming(self, "a whole decode step", TYPES[i], tw_decode_job(model, TYPES[i]));
    }
    report_streaming(self, "attention, 1 token", "f16", tw_attention_job(model, 1));
    report_computing(self, "attention, a batch", "f16", tw_attention_job(model, model->batch), 0);
    time_matmuls(self, model->width, model->feed_forward);
    time_matmuls(self, model->feed_forward, model->width);
    time_matmuls(self, model->width, model->width);
    time_matmuls(self, model->width, model->kv_heads * model->head_width);
}

int main(int count, char **arguments) {
    const char *task = count == 3 ? arguments[1] : "";
    bench self = {.model = strcmp(task, "time") == 0 ? &FULL : strcmp(task, "time-tiny") == 0 ? &TINY : NULL};
    if (!self.model && strcmp(task, "check") != 0) {
        fputs(USAGE, stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    self.on = open_engine(arguments[2], &self.info);
    if (self.info.kind == TW_KIND_NAMED_ONLY && self.model != &TINY && !getenv("TW_SOFTWARE_TOO")) {
        printf("%s is no GPU; TW_SOFTWARE_TOO=1 runs it all the same\n", self.info.description);
        return EXIT_UNAVAILABLE;
    }
    printf("native:%s (%s), driver %s\n", self.info.name, self.info.description, self.info.driver);
    const bool passed = self.model ? (time_all(&self), true) : check(self.on);
    self.on.engine->close(self.on.device);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
