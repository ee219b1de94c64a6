// A client on ggml 1.0 that tries what has been added to ops since 0.21, and the batched transfers, on device RPC0. For
// each it prints "computed" if the result is that of the local CPU, "declined", or "wrong".
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base.h"
#include "core/random.h"

#define WIDTH 64
#define EXPERTS 4
#define KEYS 32

typedef struct ggml_tensor tensor;

static struct ggml_context *context;

// An input's name says how it is filled.
static tensor *input(const char *kind, enum ggml_type type, int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3) {
    return ggml_set_name(ggml_new_tensor_4d(context, type, ne0, ne1, ne2, ne3), kind);
}

static tensor *reals(int64_t ne0, int64_t ne1, int64_t ne2) {
    return input("small", GGML_TYPE_F32, ne0, ne1, ne2, 1);
}

static void fill(tensor *leaf, uint64_t *seed) {
    const int64_t count = ggml_nelements(leaf);
    if (count == 0) {
        return;
    }
    float *values = malloc((size_t)count * sizeof *values);
    void *bytes = malloc(ggml_nbytes(leaf));
    GGML_ASSERT(values && bytes);
    for (int64_t i = 0; i < count; i++) {
        values[i] = (float)(tw_random(seed) % 2001) / 1000 - 1;
        values[i] *= strcmp(leaf->name, "huge") == 0 ? 1e6F : 1;
        if (leaf->type == GGML_TYPE_I32) {
            // Each token skips one of its two experts, by turns.
            const int64_t id = i % 4 == 0 || i % 4 == 3 ? -1 : i % EXPERTS;
            ((int32_t *)bytes)[i] = (int32_t)(strcmp(leaf->name, "ids") == 0 ? id : (i * 7 + 3) % KEYS);
        }
    }
    if (leaf->type != GGML_TYPE_I32) {
        ggml_quantize_chunk(leaf->type, values, bytes, 0, count / leaf->ne[0], leaf->ne[0], NULL);
    }
    ggml_backend_tensor_set(leaf, bytes, 0, ggml_nbytes(leaf));
    free(bytes);
    free(values);
}

// ---- The nodes

static tensor *attention(tensor *rows) {
    tensor *queries = input("small", GGML_TYPE_F32, WIDTH, 3, 2, rows ? 2 : 1);
    tensor *keys = input("small", GGML_TYPE_F16, WIDTH, KEYS, 1, 1);
    tensor *mask = input("small", GGML_TYPE_F16, rows ? rows->ne[0] : KEYS, 3, 1, queries->ne[3]);
    return rows ? ggml_flash_attn_ext_rows(context, queries, keys, keys, mask, rows, 0.5F, 0, 0)
                : ggml_flash_attn_ext(context, queries, keys, keys, mask, 0.5F, 0, 0);
}

static tensor *kv_rows(void) {
    return attention(input("rows", GGML_TYPE_I32, 8, 2, 1, 1));
}

static tensor *n_kv_max(void) {
    tensor *result = attention(NULL);
    ggml_flash_attn_ext_set_n_kv_max(result, KEYS);
    return result;
}

static tensor *skipped_product(void) {
    return ggml_mul_mat_id(context, reals(WIDTH, 8, EXPERTS), reals(WIDTH, 1, 3),
                           input("ids", GGML_TYPE_I32, 2, 3, 1, 1));
}

static tensor *skipped_bias(void) {
    return ggml_add_id(context, input("small", GGML_TYPE_F32, 8, 2, 3, 2), reals(8, EXPERTS, 1),
                       input("ids", GGML_TYPE_I32, 2, 3, 1, 1));
}

static tensor *bf16_sums(void) {
    tensor *result = ggml_mul_mat(context, reals(WIDTH, 8, 1), input("huge", GGML_TYPE_F32, WIDTH, 3, 1, 1));
    ggml_prec_set_acc(result, GGML_PREC_BF16);
    return result;
}

static tensor *q8_inputs(void) {
    tensor *result = ggml_mul_mat(context, input("small", GGML_TYPE_Q8_0, WIDTH, 8, 1, 1), reals(WIDTH, 3, 1));
    ggml_prec_set_src(result, GGML_PREC_Q8, 1);
    return result;
}

// The native engines lack this type, so it tries their fallback.
static tensor *q8_inputs_of_iq3(void) {
    tensor *result = ggml_mul_mat(context, input("small", GGML_TYPE_IQ3_S, 256, 8, 1, 1), reals(256, 3, 1));
    ggml_prec_set_src(result, GGML_PREC_Q8, 1);
    return result;
}

static tensor *f32_inputs(void) {
    tensor *result = ggml_mul_mat(context, input("small", GGML_TYPE_F16, WIDTH, 8, 1, 1),
                                  input("huge", GGML_TYPE_F32, WIDTH, 3, 1, 1));
    ggml_prec_set_src(result, GGML_PREC_F32, 1);
    return result;
}

static tensor *exact_yarn(void) {
    tensor *positions = input("rows", GGML_TYPE_I32, 4, 1, 1, 1);
    return ggml_rope_set_truncate(
        ggml_rope_ext(context, reals(WIDTH, 2, 4), positions, NULL, WIDTH, 0, 64, 100, 0.125F, 1, 1, 4, 1), false);
}

static tensor *exact_yarn_back(void) {
    tensor *positions = input("rows", GGML_TYPE_I32, 4, 1, 1, 1);
    return ggml_rope_set_truncate(
        ggml_rope_ext_back(context, reals(WIDTH, 2, 4), positions, NULL, WIDTH, 0, 64, 100, 0.125F, 1, 1, 4, 1), false);
}

static tensor *snapshots(void) {
    return ggml_gated_delta_net(context, reals(4, 2, 3), reals(4, 2, 3), reals(4, 2, 3), reals(1, 2, 3), reals(1, 2, 3),
                                reals(4, 4, 2), 3);
}

// No worker accepts this node, whose kernel has no elements.
static tensor *empty_kernel(void) {
    return ggml_conv_3d_direct(context, reals(0, 1, 1), reals(2, 2, 2), 1, 1, 1, 0, 0, 0, 1, 1, 1, 1, 1, 1);
}

static tensor *strided_scale(void) {
    return ggml_scale(context, ggml_permute(context, reals(8, 3, 5), 0, 2, 1, 3), 3);
}

static tensor *bf16_rows(void) {
    return ggml_set_rows(context, reals(8, KEYS, 1), input("small", GGML_TYPE_BF16, 8, 3, 1, 1),
                         input("rows", GGML_TYPE_I32, 3, 1, 1, 1));
}

static tensor *swiglu_clamp(void) {
    return ggml_swiglu_clamp(context, reals(8, 3, 1), reals(8, 3, 1), 0.5F);
}

static tensor *plain_hc_pre(void) {
    tensor *result = ggml_dsv4_hc_pre(context, reals(8, 4, 3), reals(4, 3, 1));
    // It then crosses as the node of a client from before there was a scale. These are the bits of 1.0.
    GGML_ASSERT(result->op_params[0] == 0x3f800000);
    return result;
}

static tensor *gated_hc_pre(void) {
    return ggml_dsv4_hc_pre_gated(context, reals(8, 4, 3), reals(8, 4, 3), 0.25F);
}

static tensor *no_comb(void) {
    return ggml_dsv4_hc_post(context, reals(8, 3, 1), reals(8, 4, 3), reals(4, 3, 1), NULL);
}

static tensor *half_tri(void) {
    return ggml_cast(context, ggml_tri(context, input("small", GGML_TYPE_F16, 4, 4, 1, 1), GGML_TRI_TYPE_LOWER),
                     GGML_TYPE_F32);
}

static tensor *sleep_op(void) {
    return ggml_sleep(context, reals(8, 1, 1), 1);
}

// ---- Trying them

// Returns the result, or NULL if the backend declines a node.
static float *compute(tensor *(*build)(void), ggml_backend_t backend, size_t *count) {
    context = ggml_init((struct ggml_init_params){.mem_size = TW_MIB, .no_alloc = true});
    tensor *result = build();
    struct ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, result);
    bool is_supported = true;
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        is_supported &= ggml_backend_supports_op(backend, ggml_graph_node(graph, i));
    }
    *count = (size_t)ggml_nelements(result);
    float *values = is_supported ? malloc(ggml_nbytes(result)) : NULL;
    if (values) {
        ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);
        ggml_backend_buffer_clear(buffer, 0x55);
        uint64_t seed = 1;
        for (tensor *next = ggml_get_first_tensor(context); next; next = ggml_get_next_tensor(context, next)) {
            if (next->op == GGML_OP_NONE) {
                fill(next, &seed);
            }
        }
        GGML_ASSERT(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
        ggml_backend_tensor_get(result, values, 0, ggml_nbytes(result));
        ggml_backend_buffer_free(buffer);
    }
    ggml_free(context);
    return values;
}

static void try_node(const char *name, tensor *(*build)(void), ggml_backend_t cpu, ggml_backend_t remote) {
    size_t count;
    float *expected = compute(build, cpu, &count), *actual = compute(build, remote, &count);
    GGML_ASSERT(expected);
    double error = 0, magnitude = 0;
    for (size_t i = 0; actual && i < count; i++) {
        error += pow((double)actual[i] - expected[i], 2);
        magnitude += pow(expected[i], 2);
    }
    printf("%s: %s\n", name, !actual ? "declined" : error < 1e-4 * magnitude ? "computed" : "wrong");
    free(expected);
    free(actual);
}

// Runs of every length, near and far apart, empty, backwards and across tensors: written, copied and read in batches.
static void try_batches(ggml_backend_t remote) {
    enum {
        RUNS = 600,
        SLOT = 6000
    };
    context = ggml_init((struct ggml_init_params){.mem_size = TW_MIB, .no_alloc = true});
    tensor *sources[3], *targets[TW_COUNT(sources)], *written[RUNS];
    for (size_t i = 0; i < TW_COUNT(sources); i++) {
        sources[i] = reals(RUNS * SLOT / 4, 1, 1);
        targets[i] = reals(RUNS * SLOT / 4, 1, 1);
    }
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, remote);
    static uint8_t sent[RUNS * SLOT], received[RUNS * SLOT];
    const tensor *read[RUNS];
    size_t offsets[RUNS], sizes[RUNS], data_offsets[RUNS], total = 0;
    uint64_t seed = 2;
    for (size_t i = 0; i < RUNS; total += sizes[i++]) {
        written[i] = sources[i / 250];
        read[i] = targets[i / 250];
        offsets[i] = (i < 400 ? i : RUNS + 399 - i) * SLOT;
        sizes[i] = i % 37 == 0 ? 0 : tw_random(&seed) % SLOT;
        data_offsets[i] = total;
    }
    for (size_t i = 0; i < total; i++) {
        sent[i] = (uint8_t)tw_random(&seed);
    }
    ggml_backend_tensor_set_n(written, sent, offsets, sizes, data_offsets, RUNS);
    ggml_backend_tensor_copy_n((const tensor *const *)sources, targets, TW_COUNT(sources));
    ggml_backend_tensor_get_n(read, received, offsets, sizes, data_offsets, RUNS);
    printf("batches: %s\n", memcmp(sent, received, sizeof sent) == 0 ? "computed" : "wrong");
    ggml_backend_buffer_free(buffer);
    ggml_free(context);
}

#define TRY(build) try_node(#build, build, cpu, remote)

int main(void) {
    ggml_backend_t cpu = ggml_backend_init_by_name("CPU", NULL), remote = ggml_backend_init_by_name("RPC0", NULL);
    GGML_ASSERT(cpu && remote);
    TRY(kv_rows);
    TRY(n_kv_max);
    TRY(skipped_product);
    TRY(skipped_bias);
    TRY(bf16_sums);
    TRY(q8_inputs);
    TRY(q8_inputs_of_iq3);
    TRY(f32_inputs);
    TRY(exact_yarn);
    TRY(exact_yarn_back);
    TRY(snapshots);
    TRY(empty_kernel);
    TRY(strided_scale);
    TRY(bf16_rows);
    TRY(swiglu_clamp);
    TRY(plain_hc_pre);
    TRY(gated_hc_pre);
    TRY(no_comb);
    TRY(half_tri);
    TRY(sleep_op);
    try_batches(remote);
    ggml_backend_free(remote);
    ggml_backend_free(cpu);
    return EXIT_SUCCESS;
}
