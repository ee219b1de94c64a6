#include <string.h>

#include "client/recovery/indices.h"
#include "tests/suite.h"

enum {
    SCRATCH = 1,
    CACHE = 2
};

static tw_vocabulary vocabulary;
static tw_tensor tensors[8];
static tw_graph graph = {.tensors = tensors};
static tw_effects effects;

// Tensor i has `rows` rows of 64 elements, at 1 MiB times i.
static int32_t add(tw_op op, uint64_t buffer, int64_t rows, int32_t first, int32_t second, uint32_t uses) {
    tw_tensor *tensor = &tensors[graph.count];
    tw_tensor_init(tensor);
    tensor->op = op;
    tensor->buffer = buffer;
    tensor->usage = buffer == SCRATCH ? TW_USAGE_COMPUTE : TW_USAGE_ANY;
    tensor->offset = graph.count * TW_MIB;
    tensor->src[0] = first;
    tensor->src[1] = second;
    tensor->uses = uses;
    memcpy(tensor->ne, (int64_t[]){64, rows, 1, 1}, sizeof tensor->ne);
    memcpy(tensor->nb, (uint64_t[]){4, 256, 256 * (uint64_t)rows, 256 * (uint64_t)rows}, sizeof tensor->nb);
    return (int32_t)graph.count++;
}

static int32_t leaf(uint64_t buffer, int64_t rows) {
    return add(TW_OP_NONE, buffer, rows, TW_NO_TENSOR, TW_NO_TENSOR, 0);
}

static int32_t in_place_of(int32_t viewed, int32_t node) {
    tensors[node].view = viewed;
    tensors[node].offset = tensors[viewed].offset;
    return node;
}

// Returns a bit for each tensor whose bytes count as changed, and starts a new graph.
static unsigned analyse(void) {
    tw_op ops[TW_KNOWN_OPS];
    for (tw_op op = 0; op < TW_KNOWN_OPS; op++) {
        ops[op] = op;
    }
    tw_vocabulary_init(&vocabulary);
    tw_effects_free(&effects);
    TW_REQUIRE(tw_effects_find(&effects, &graph, &vocabulary, ops));
    unsigned changed = 0;
    for (size_t i = 0; i < effects.count; i++) {
        changed |= 1u << effects.all[i].target.start / TW_MIB;
    }
    graph.count = 0;
    return changed;
}

static void scratch_counts_only_if_something_else_can_see_it(void) {
    const int32_t hidden = add(TW_OP_SQR, SCRATCH, 1, leaf(SCRATCH, 1), TW_NO_TENSOR, 1);
    const int32_t used_elsewhere = add(TW_OP_SQR, SCRATCH, 1, hidden, TW_NO_TENSOR, 2);
    const int32_t output = add(TW_OP_SQR, SCRATCH, 1, used_elsewhere, TW_NO_TENSOR, 1);
    const int32_t lasting = add(TW_OP_SQR, CACHE, 1, output, TW_NO_TENSOR, 1);
    const int32_t last = add(TW_OP_SQR, SCRATCH, 1, lasting, TW_NO_TENSOR, 0);
    tensors[output].flags = TW_TENSOR_OUTPUT;
    CU_ASSERT_EQUAL(analyse(), 1u << used_elsewhere | 1u << output | 1u << lasting | 1u << last);
}

static void views_pass_it_on(void) {
    const int32_t input = leaf(SCRATCH, 1);
    const int32_t changed = in_place_of(input, add(TW_OP_SQR, SCRATCH, 1, input, TW_NO_TENSOR, 1));
    const int32_t viewed = add(TW_OP_SQR, SCRATCH, 1, changed, TW_NO_TENSOR, 1);
    in_place_of(viewed, add(TW_OP_RESHAPE, SCRATCH, 1, viewed, TW_NO_TENSOR, 1));
    CU_ASSERT_EQUAL(analyse(), 1u << input | 1u << viewed);
}

static bool changes(const tw_indices *indices, const tw_range *expected, size_t count) {
    tw_bytes ranges = {0};
    const bool same = tw_indices_resolve(indices, &effects.all[0], &ranges) &&
                      ranges.size == count * sizeof *expected && memcmp(ranges.data, expected, ranges.size) == 0;
    tw_bytes_free(&ranges);
    return same;
}

static void set_rows_changes_the_rows_of_known_indices_and_else_all(void) {
    const int32_t rows[64] = {7, 8, 99, -1, 100};
    const int32_t cache = leaf(CACHE, 100), ids = leaf(SCRATCH, 1);
    tensors[ids].type = TW_TYPE_I32;
    const tw_entry upload = {.payload_size = sizeof rows,
                             .bytes = (const uint8_t *)rows,
                             .upload = {.whole = {tensors[ids], 0, sizeof rows}, .end = sizeof rows}};
    in_place_of(cache, add(TW_OP_SET_ROWS, CACHE, 100, leaf(SCRATCH, 64), ids, 0));
    CU_ASSERT_EQUAL(analyse(), 1u << cache);

    tw_indices indices = {0};
    tw_indices_learn(&indices, &vocabulary, &upload);
    CU_ASSERT(changes(&indices, (tw_range[]){{0, 256}, {7 * 256, 512}, {99 * 256, 256}}, 3));
    tw_indices_forget(&indices, (tw_extent){SCRATCH, tensors[ids].offset + 255, 1, 0});
    CU_ASSERT(changes(&indices, &(tw_range){0, 100 * 256}, 1));
    tw_indices_free(&indices);
}

TW_SUITE(TW_TEST(scratch_counts_only_if_something_else_can_see_it), TW_TEST(views_pass_it_on),
         TW_TEST(set_rows_changes_the_rows_of_known_indices_and_else_all))
