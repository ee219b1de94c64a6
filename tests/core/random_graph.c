#include "tests/core/random_graph.h"

#include <string.h>

#include "core/memory.h"
#include "core/shape.h"
#include "core/text.h"
#include "tests/suite.h"

#define MAX_STEPS 24
#define MAX_TENSORS (1 + 4 * MAX_STEPS) // no step adds more than 4
#define MAX_SIDE 8
#define GROWTH_LIMIT 2048 // elements above which a value is only made smaller
#define ALIGNMENT 256

typedef struct {
    tw_random_graph *out;
    uint64_t state;
    uint64_t node_buffer;
} builder;

// Adds nodes that compute with `input`, and returns the last. Both are contiguous F32 tensors.
typedef tw_tensor *step(builder *build, tw_tensor *input);

static int64_t pick(builder *build, int64_t count) {
    return (int64_t)(tw_random(&build->state) % (uint64_t)count);
}

static int32_t index_of(const builder *build, const tw_tensor *tensor) {
    return (int32_t)(tensor - build->out->graph.tensors);
}

static void set_float(tw_tensor *tensor, int param, float value) {
    memcpy(&tensor->params[param], &value, sizeof value);
}

static uint64_t pack(tw_tensor *tensor, uint32_t type, const int64_t *ne) {
    uint64_t stride = type == TW_TYPE_F16 ? sizeof(uint16_t) : sizeof(float);
    tensor->type = type;
    for (int dim = 0; dim < TW_MAX_DIMS; dim++) {
        tensor->ne[dim] = ne[dim];
        tensor->nb[dim] = stride;
        stride *= (uint64_t)ne[dim];
    }
    return stride;
}

static tw_tensor *append(builder *build, uint32_t op, tw_tensor *first, tw_tensor *second) {
    tw_graph *graph = &build->out->graph;
    tw_tensor *tensor = &graph->tensors[graph->count++];
    tw_tensor *sources[] = {first, second};
    tw_tensor_init(tensor);
    tensor->op = op;
    for (size_t slot = 0; slot < TW_COUNT(sources) && sources[slot]; slot++) {
        tensor->src[slot] = index_of(build, sources[slot]);
        sources[slot]->uses++;
    }
    tw_format(tensor->name, sizeof tensor->name, "%s_%d", op == TW_OP_NONE ? "leaf" : "node", index_of(build, tensor));
    return tensor;
}

static tw_tensor *allocate(builder *build, tw_tensor *tensor, uint32_t type, const int64_t *ne) {
    tensor->buffer = tensor->op == TW_OP_NONE ? 1 : build->node_buffer;
    uint64_t *size = &build->out->sizes[tensor->buffer];
    tensor->offset = (*size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    *size = tensor->offset + pack(tensor, type, ne);
    return tensor;
}

static tw_tensor *leaf(builder *build, const int64_t *ne) {
    return allocate(build, append(build, TW_OP_NONE, NULL, NULL), TW_TYPE_F32, ne);
}

static tw_tensor *node(builder *build, uint32_t op, tw_tensor *first, tw_tensor *second, const int64_t *ne) {
    return allocate(build, append(build, op, first, second), TW_TYPE_F32, ne);
}

static tw_tensor *alias(builder *build, tw_tensor *tensor, const tw_tensor *of) {
    tensor->view = of->view == TW_NO_TENSOR ? index_of(build, of) : of->view;
    tensor->type = of->type;
    tensor->buffer = of->buffer;
    tensor->offset = of->offset;
    memcpy(tensor->ne, of->ne, sizeof of->ne);
    memcpy(tensor->nb, of->nb, sizeof of->nb);
    return tensor;
}

static tw_tensor *view(builder *build, uint32_t op, tw_tensor *of) {
    return alias(build, append(build, op, of, NULL), of);
}

// A leaf that can be broadcast to `whole`.
static tw_tensor *tile_of(builder *build, const tw_tensor *whole) {
    int64_t ne[TW_MAX_DIMS];
    for (int dim = 0; dim < TW_MAX_DIMS; dim++) {
        ne[dim] = pick(build, 3) ? whole->ne[dim] : 1;
    }
    return leaf(build, ne);
}

static tw_tensor *activate(builder *build, tw_tensor *input) {
    static const uint32_t OPS[] = {TW_OP_NEG, TW_OP_ABS, TW_OP_RELU, TW_OP_TANH, TW_OP_SIGMOID, TW_OP_SILU, TW_OP_SIN};
    return node(build, OPS[pick(build, TW_COUNT(OPS))], input, NULL, input->ne);
}

static tw_tensor *combine(builder *build, tw_tensor *input) {
    static const uint32_t OPS[] = {TW_OP_ADD, TW_OP_SUB, TW_OP_MUL};
    tw_tensor *other = tile_of(build, input);
    return node(build, OPS[pick(build, TW_COUNT(OPS))], input, other, input->ne);
}

static tw_tensor *scale_then_add_in_place(builder *build, tw_tensor *input) {
    tw_tensor *scaled = node(build, TW_OP_SCALE, input, NULL, input->ne);
    set_float(scaled, 0, 0.5f);
    return alias(build, append(build, TW_OP_ADD, scaled, tile_of(build, input)), scaled);
}

static tw_tensor *normalize(builder *build, tw_tensor *input) {
    static const uint32_t OPS[] = {TW_OP_NORM, TW_OP_RMS_NORM, TW_OP_L2_NORM};
    tw_tensor *result = node(build, OPS[pick(build, TW_COUNT(OPS))], input, NULL, input->ne);
    set_float(result, 0, 1e-3f);
    return result;
}

static tw_tensor *soft_max(builder *build, tw_tensor *input) {
    tw_tensor *mask = pick(build, 2) ? leaf(build, (int64_t[]){input->ne[0], input->ne[1], 1, 1}) : NULL;
    tw_tensor *result = node(build, TW_OP_SOFT_MAX, input, mask, input->ne);
    set_float(result, 0, 1);
    return result;
}

static tw_tensor *project(builder *build, tw_tensor *input) {
    const int64_t *ne = input->ne, width = 1 + pick(build, MAX_SIDE);
    tw_tensor *weights = leaf(build, (int64_t[]){ne[0], width, pick(build, 2) ? ne[2] : 1, 1});
    return node(build, TW_OP_MUL_MAT, weights, input, (int64_t[]){width, ne[1], ne[2], ne[3]});
}

static tw_tensor *sum_rows(builder *build, tw_tensor *input) {
    const int64_t *ne = input->ne;
    return node(build, pick(build, 2) ? TW_OP_SUM_ROWS : TW_OP_MEAN, input, NULL, (int64_t[]){1, ne[1], ne[2], ne[3]});
}

static tw_tensor *concatenate(builder *build, tw_tensor *input) {
    const int32_t dim = (int32_t)pick(build, TW_MAX_DIMS);
    int64_t ne[TW_MAX_DIMS];
    memcpy(ne, input->ne, sizeof ne);
    ne[dim] = 1 + pick(build, 3);
    tw_tensor *other = leaf(build, ne);
    ne[dim] += input->ne[dim];
    tw_tensor *result = node(build, TW_OP_CONCAT, input, other, ne);
    result->params[0] = dim;
    return result;
}

static tw_tensor *repeat(builder *build, tw_tensor *input) {
    int64_t ne[TW_MAX_DIMS];
    memcpy(ne, input->ne, sizeof ne);
    ne[pick(build, TW_MAX_DIMS)] *= 2;
    return node(build, TW_OP_REPEAT, input, NULL, ne);
}

static tw_tensor *slice(builder *build, tw_tensor *input) {
    const int64_t dim = pick(build, TW_MAX_DIMS), start = pick(build, input->ne[dim]);
    tw_tensor *part = view(build, TW_OP_VIEW, input);
    part->ne[dim] = 1 + pick(build, input->ne[dim] - start);
    part->offset += (uint64_t)start * input->nb[dim];
    part->params[0] = (int32_t)(part->offset - input->offset);
    return node(build, TW_OP_CONT, part, NULL, part->ne);
}

static tw_tensor *permute(builder *build, tw_tensor *input) {
    const int64_t turn = 1 + pick(build, TW_MAX_DIMS - 1);
    tw_tensor *turned = view(build, TW_OP_PERMUTE, input);
    for (int dim = 0; dim < TW_MAX_DIMS; dim++) {
        const int32_t to = (int32_t)((dim + turn) % TW_MAX_DIMS);
        turned->params[dim] = to;
        turned->ne[to] = input->ne[dim];
        turned->nb[to] = input->nb[dim];
    }
    return node(build, TW_OP_CONT, turned, NULL, turned->ne);
}

static tw_tensor *copy_transposed(builder *build, tw_tensor *input) {
    tw_tensor *transposed = view(build, TW_OP_TRANSPOSE, input);
    for (int dim = 0; dim < 2; dim++) {
        transposed->ne[dim] = input->ne[1 - dim];
        transposed->nb[dim] = input->nb[1 - dim];
    }
    tw_tensor *destination = leaf(build, transposed->ne);
    return alias(build, append(build, TW_OP_CPY, transposed, destination), destination);
}

static tw_tensor *flatten_then_activate(builder *build, tw_tensor *input) {
    const int64_t *ne = input->ne;
    tw_tensor *flat = view(build, TW_OP_RESHAPE, input);
    pack(flat, TW_TYPE_F32, (int64_t[]){ne[0] * ne[1], ne[2], ne[3], 1});
    return activate(build, flat);
}

static tw_tensor *cast(builder *build, tw_tensor *input, uint32_t type) {
    tw_tensor *result = allocate(build, append(build, TW_OP_CPY, input, NULL), type, input->ne);
    result->src[1] = index_of(build, result);
    result->uses++;
    return result;
}

// The tanh keeps the values within the range of a half.
static tw_tensor *round_to_half(builder *build, tw_tensor *input) {
    return cast(build, cast(build, node(build, TW_OP_TANH, input, NULL, input->ne), TW_TYPE_F16), TW_TYPE_F32);
}

bool tw_random_graph_init(tw_random_graph *random, uint64_t seed) {
    static step *const STEPS[] = {activate,
                                  combine,
                                  scale_then_add_in_place,
                                  normalize,
                                  soft_max,
                                  project,
                                  project,
                                  sum_rows,
                                  concatenate,
                                  repeat,
                                  slice,
                                  permute,
                                  copy_transposed,
                                  flatten_then_activate,
                                  round_to_half};
    // With all the room taken at once, tensors stay where they are.
    *random = (tw_random_graph){0};
    random->graph.tensors = tw_grow(NULL, &random->graph.capacity, MAX_TENSORS, sizeof(tw_tensor));
    if (!random->graph.tensors) {
        return false;
    }
    builder build = {.out = random, .state = seed};
    build.node_buffer = (uint64_t)(1 + pick(&build, 2));
    int64_t ne[TW_MAX_DIMS];
    for (int dim = 0; dim < TW_MAX_DIMS; dim++) {
        ne[dim] = 1 + pick(&build, dim < 2 ? MAX_SIDE : 2);
    }
    tw_tensor *values[1 + MAX_STEPS] = {leaf(&build, ne)};
    values[0]->flags = TW_TENSOR_INPUT;
    const int64_t steps = 1 + pick(&build, MAX_STEPS);
    for (int64_t done = 0; done < steps; done++) {
        // Mostly a chain, with a branch now and then.
        tw_tensor *input = values[pick(&build, 4) ? done : pick(&build, done + 1)];
        step *next = tw_elements(input) > GROWTH_LIMIT ? slice : STEPS[pick(&build, TW_COUNT(STEPS))];
        values[done + 1] = next(&build, input);
    }
    values[steps]->flags |= TW_TENSOR_OUTPUT;
    return true;
}
