// A small ggml program that checks its own results, for tests that run many clients or sweep failures.
//
//   tw-workload WEIGHTS ROUNDS SEED
//
// Each RPC device gets a square F32 matrix from the mapped file WEIGHTS. Every round sends a seeded batch of small
// integers through all of them in turn, so that the exact result is known.
#include <fcntl.h>
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core/base.h"

#define WIDTH 64
#define MAX_BATCH 3
#define MAX_STAGES 4
#define MATRIX_BYTES (sizeof(float) * WIDTH * WIDTH)

enum {
    RIGHT = 0,
    REPORTED_FAILURE = 4,
    WRONG = 5
};

typedef struct {
    ggml_backend_t backend;
    struct ggml_context *context;
    ggml_backend_buffer_t weights;
    ggml_gallocr_t allocator;
    struct ggml_tensor *matrix;
} stage;

static struct ggml_context *new_context(void) {
    return ggml_init((struct ggml_init_params){.mem_size = TW_MIB, .no_alloc = true});
}

static bool load_stage(stage *self, ggml_backend_dev_t device, const float *matrix) {
    self->context = new_context();
    self->matrix = ggml_new_tensor_2d(self->context, GGML_TYPE_F32, WIDTH, WIDTH);
    self->allocator = ggml_gallocr_new(ggml_backend_dev_buffer_type(device));
    self->backend = ggml_backend_dev_init(device, NULL);
    self->weights = self->backend ? ggml_backend_alloc_ctx_tensors(self->context, self->backend) : NULL;
    if (self->weights) {
        ggml_backend_buffer_set_usage(self->weights, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        ggml_backend_tensor_set(self->matrix, matrix, 0, MATRIX_BYTES);
    }
    return self->weights != NULL;
}

static void multiply(float values[MAX_BATCH][WIDTH], const float *matrix) {
    for (size_t column = 0; column < MAX_BATCH; column++) {
        float product[WIDTH] = {0};
        for (size_t i = 0; i < (size_t)WIDTH * WIDTH; i++) {
            product[i / WIDTH] += matrix[i] * values[column][i % WIDTH];
        }
        memcpy(values[column], product, sizeof product);
    }
}

static int run_round(stage *stages, size_t count, const float *matrices, int64_t batch, unsigned seed) {
    float values[MAX_BATCH][WIDTH];
    for (size_t i = 0; i < (size_t)MAX_BATCH * WIDTH; i++) {
        values[i / WIDTH][i % WIDTH] = (float)(rand_r(&seed) % 7 - 3);
    }
    struct ggml_context *context = new_context();
    struct ggml_tensor *output = NULL;
    bool going = true;
    for (size_t i = 0; going && i < count; i++) {
        struct ggml_tensor *input = ggml_new_tensor_2d(context, GGML_TYPE_F32, WIDTH, batch);
        struct ggml_tensor *product = ggml_mul_mat(context, stages[i].matrix, input);
        struct ggml_cgraph *graph = ggml_new_graph_custom(context, 8, false);
        ggml_build_forward_expand(graph, product);
        going =
            ggml_gallocr_reserve(stages[i].allocator, graph) && ggml_gallocr_alloc_graph(stages[i].allocator, graph);
        if (going && output) {
            ggml_backend_tensor_copy_async(stages[i - 1].backend, stages[i].backend, output, input);
        } else if (going) {
            ggml_backend_tensor_set(input, values, 0, ggml_nbytes(input));
        }
        going = going && ggml_backend_graph_compute_async(stages[i].backend, graph) == GGML_STATUS_SUCCESS;
        multiply(values, matrices + i * WIDTH * WIDTH);
        output = product;
    }
    float result[MAX_BATCH][WIDTH];
    int outcome = REPORTED_FAILURE;
    if (going && output) {
        ggml_backend_tensor_get(output, result, 0, ggml_nbytes(output));
        outcome = RIGHT;
        for (int64_t i = 0; i < batch * WIDTH; i++) {
            outcome = result[i / WIDTH][i % WIDTH] == values[i / WIDTH][i % WIDTH] ? outcome : WRONG;
        }
    }
    ggml_free(context);
    return outcome;
}

int main(int argc, char **argv) {
    const int fd = argc == 4 ? open(argv[1], O_RDONLY) : -1;
    const float *matrices = fd >= 0 ? mmap(NULL, MAX_STAGES * MATRIX_BYTES, PROT_READ, MAP_SHARED, fd, 0) : MAP_FAILED;
    ggml_backend_reg_t remote = ggml_backend_reg_by_name("RPC");
    if (matrices == MAP_FAILED || !remote || ggml_backend_reg_dev_count(remote) == 0) {
        fputs("usage: TENSORWIRE_RPC=... tensorwire run tw-workload WEIGHTS ROUNDS SEED\n", stderr);
        return EXIT_FAILURE;
    }
    const long rounds = strtol(argv[2], NULL, 10);
    const long seed = strtol(argv[3], NULL, 10);
    const size_t count = TW_MIN(ggml_backend_reg_dev_count(remote), MAX_STAGES);
    stage stages[MAX_STAGES] = {0};
    int outcome = RIGHT;
    for (size_t i = 0; i < count && outcome == RIGHT; i++) {
        const bool loaded = load_stage(&stages[i], ggml_backend_reg_dev_get(remote, i), matrices + i * WIDTH * WIDTH);
        outcome = loaded ? RIGHT : REPORTED_FAILURE;
    }
    for (long round = 0; round < rounds && outcome == RIGHT; round++) {
        outcome = run_round(stages, count, matrices, MAX_BATCH - round % MAX_BATCH, (unsigned)(seed * rounds + round));
        if (round == 0) {
            puts("running");
            fflush(stdout);
        }
    }
    for (size_t i = 0; i < count; i++) {
        ggml_gallocr_free(stages[i].allocator);
        ggml_backend_buffer_free(stages[i].weights);
        ggml_backend_free(stages[i].backend);
        ggml_free(stages[i].context);
    }
    return outcome;
}
