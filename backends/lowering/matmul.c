// MUL_MAT and MUL_MAT_ID. With few rows of inputs the weights are streamed, and with many they are taken in tiles.
#include "backends/lowering/builder.h"

#define MOST_STREAMED 8    // rows of inputs
#define SHORTEST_SLICE 256 // elements

typedef struct {
    const tw_tensor *node, *weights, *inputs, *ids;
    const tw_tensor *result;
    const tw_tensor *last;  // the node whose op joins each sum with one of the two below, if either is set
    const tw_tensor *term;  // a bias, or gates that have been computed
    const tw_tensor *gates; // the weights that they are computed from
} matmul;

static matmul matmul_of(const tw_builder *builder, const tw_tensor *node) {
    return (matmul){.node = node,
                    .weights = tw_source(builder, node, 0),
                    .inputs = tw_source(builder, node, 1),
                    .ids = tw_source(builder, node, 2),
                    .result = node,
                    .last = node};
}

// ---- Choosing a kernel

// Streaming reads an expert once for each row that chose it.
static bool is_streamed(const matmul *job) {
    if (tw_tensor_is_empty(job->weights)) {
        return true;
    }
    return job->ids ? tw_rows(job->node) <= TW_MAX(2 * job->weights->ne[2], MOST_STREAMED)
                    : job->node->ne[1] <= MOST_STREAMED;
}

static bool inputs_may_be(const matmul *job, tw_precision format) {
    return !tw_is_finer_than(job->node->params[TW_MATMUL_INPUT_PRECISION], format);
}

// Halves lack the digits of F32 and the range of BF16, whether the weights have those types or the node asks for them.
static tw_gpu_kernel kernel_for(const tw_gpu_traits *traits, const matmul *job) {
    const bool takes_dots = traits->has_dots && tw_is_quantized(job->weights) && inputs_may_be(job, TW_PRECISION_Q8);
    if (is_streamed(job)) {
        return takes_dots ? TW_KERNEL_MATVEC_DOTS : TW_KERNEL_MATVEC_FLOATS;
    }
    const bool fits_halves = (tw_is_quantized(job->weights) || job->weights->type == TW_TYPE_F16) &&
                             inputs_may_be(job, TW_PRECISION_F16) &&
                             !tw_is_finer_than(job->node->params[TW_MATMUL_PRECISION], TW_PRECISION_F16);
    return traits->has_matrices && fits_halves ? TW_KERNEL_MATMUL_MATRICES
           : takes_dots                        ? TW_KERNEL_MATMUL_DOTS
                                               : TW_KERNEL_MATMUL_FLOATS;
}

static bool takes_q8_activations(tw_gpu_kernel kernel) {
    return kernel == TW_KERNEL_MATVEC_DOTS || kernel == TW_KERNEL_MATMUL_DOTS;
}

// ---- Inputs

// As a tensor of bytes. See shaders/lib/q8_activations.glsl.
static tw_tensor q8_activations_for(const tw_tensor *inputs) {
    tw_tensor q8 = {.type = TW_TYPE_I8, .buffer = TW_SCRATCH, .nb = {1}};
    memcpy(q8.ne, inputs->ne, sizeof q8.ne);
    q8.ne[0] = tw_parts(inputs->ne[0] + inputs->ne[0] / 4, 16) * 16;
    for (int dim = 1; dim < TW_MAX_DIMS; dim++) {
        q8.nb[dim] = (uint64_t)tw_times((int64_t)q8.nb[dim - 1], q8.ne[dim - 1]);
    }
    return q8;
}

static uint64_t size_of(const tw_tensor *q8) {
    return (uint64_t)tw_times((int64_t)q8->nb[3], q8->ne[3]);
}

uint64_t tw_room_for_q8_activations(const tw_builder *builder) {
    uint64_t room = 0;
    for (const tw_tensor *node = builder->graph->tensors; node < builder->graph->tensors + builder->graph->count;
         node++) {
        if ((node->op == TW_OP_MUL_MAT || node->op == TW_OP_MUL_MAT_ID) && tw_tensor_computes(node)) {
            const matmul job = matmul_of(builder, node);
            const tw_tensor q8 = q8_activations_for(job.inputs);
            room = takes_q8_activations(kernel_for(builder->traits, &job)) ? TW_MAX(room, size_of(&q8)) : room;
        }
    }
    return room;
}

static void bind_inputs(tw_builder *builder, tw_launch *launch, uint32_t slot, const tw_tensor *inputs) {
    tw_bind_wide(builder, launch, slot, inputs);
    if (inputs->type == TW_TYPE_I8) {
        launch->arguments.operands[slot].form = TW_FORM_Q8_ACTIVATIONS;
    }
}

static void add_quantize(tw_builder *builder, const tw_tensor *q8, const tw_tensor *inputs) {
    const uint32_t row_threads = tw_thread_group_size(TW_MAX(inputs->ne[0] / 8, 4), TW_THREADS);
    tw_launch *launch = tw_add_launch(builder, TW_KERNEL_QUANTIZE, TW_OP_NONE, inputs);
    bind_inputs(builder, launch, TW_RESULT, q8);
    tw_bind_wide(builder, launch, 1, inputs);
    tw_share_rows(builder, launch, inputs, row_threads);
    launch->arguments.stretch = 8 * row_threads;
    tw_set_workgroups(builder, launch, tw_times(launch->workgroups, tw_parts(inputs->ne[0], 8 * row_threads)));
}

static tw_tensor add_temporary_q8_activations(tw_builder *builder, const tw_tensor *inputs) {
    tw_tensor q8 = q8_activations_for(inputs);
    q8.offset = tw_take_scratch(builder, size_of(&q8));
    add_quantize(builder, &q8, inputs);
    tw_next_phase(builder);
    return q8;
}

// The kept Q8 activations can be replaced only if nothing that runs at the same time, or later, still reads them.
static tw_tensor quantized(tw_builder *builder, const tw_tensor *inputs, size_t earliest) {
    const tw_tensor q8 = q8_activations_for(inputs);
    if (builder->q8.source != inputs) {
        if (builder->q8.free_from > builder->phase) {
            return add_temporary_q8_activations(builder, inputs);
        }
        add_quantize(builder, &q8, inputs);
        tw_next_phase(builder);
        builder->q8.source = inputs;
        builder->q8.ready_from = builder->phase;
    }
    builder->phase = TW_MAX(TW_MAX(builder->phase, earliest), builder->q8.ready_from);
    builder->q8.free_from = TW_MAX(builder->q8.free_from, builder->phase + 1);
    return q8;
}

// The inputs as the kernel reads them. Moves on to the phase in which it does, which with `waits` is a later one.
static tw_tensor prepare_inputs(tw_builder *builder, tw_gpu_kernel kernel, const tw_tensor *inputs, bool waits) {
    if (tw_is_quantized(inputs)) {
        const tw_tensor floats = tw_add_floats_of(builder, inputs);
        tw_next_phase(builder);
        return takes_q8_activations(kernel) ? add_temporary_q8_activations(builder, &floats) : floats;
    }
    if (takes_q8_activations(kernel)) {
        return quantized(builder, inputs, builder->phase + waits);
    }
    builder->phase += waits;
    return *inputs;
}

// ---- Launches

static tw_launch *add_joining_launch(tw_builder *builder, tw_gpu_kernel kernel, const matmul *job) {
    tw_launch *launch = tw_add_launch(builder, kernel, job->term || job->gates ? job->last->op : TW_OP_NONE, job->last);
    tw_bind(builder, launch, TW_RESULT, job->result);
    tw_bind(builder, launch, TW_MATMUL_TERM, job->term);
    return launch;
}

static tw_launch *add_matmul_launch(tw_builder *builder, tw_gpu_kernel kernel, const matmul *job,
                                    const tw_tensor *inputs) {
    tw_launch *launch = add_joining_launch(builder, kernel, job);
    tw_bind_wide(builder, launch, TW_MATMUL_WEIGHTS, job->weights);
    bind_inputs(builder, launch, TW_MATMUL_INPUTS, inputs);
    tw_bind(builder, launch, TW_MATMUL_IDS, job->ids);
    tw_bind_wide(builder, launch, TW_MATMUL_GATES, job->gates);
    tw_set_shape(builder, launch, job->node->ne[0], job->node);
    launch->work = (uint64_t)tw_times(tw_elements(job->node), job->weights->ne[0] * (job->gates ? 2 : 1));
    return launch;
}

// A subgroup to a row, unless the row is shorter, or long and one of too few to fill the device.
static uint32_t threads_for_streaming(const tw_gpu_traits *traits, const matmul *job, int64_t thread_groups) {
    const int64_t loads = tw_parts(job->weights->ne[0], tw_is_quantized(job->weights) ? 32 : 8);
    uint32_t row_threads = tw_thread_group_size(loads, traits->lanes);
    while (row_threads < TW_THREADS && row_threads < loads &&
           tw_times(thread_groups, row_threads) < (int64_t)traits->units * 1024) {
        row_threads *= 2;
    }
    return row_threads;
}

static void add_streamed(tw_builder *builder, tw_gpu_kernel kernel, const matmul *job) {
    const tw_tensor inputs = prepare_inputs(builder, kernel, job->inputs, false), *node = job->node;
    // Decoding quantized weights into floats beside the sums of several rows takes more registers than AMD's GPUs have.
    // With integer dot products, only a node that asks for precise inputs comes to that.
    const bool decodes_to_floats =
        builder->traits->has_dots && kernel == TW_KERNEL_MATVEC_FLOATS && tw_is_quantized(job->weights);
    const uint32_t together = job->ids || decodes_to_floats ? 1 : tw_thread_group_size(node->ne[1], MOST_STREAMED);
    const int64_t thread_groups = tw_parts(node->ne[0], job->gates ? 1 : 2);
    const int64_t batches = tw_parts(node->ne[1], together) * node->ne[2] * node->ne[3];
    const uint32_t row_threads = TW_MAX(threads_for_streaming(builder->traits, job, thread_groups * batches), together);
    tw_launch *launch = add_matmul_launch(builder, kernel, job, &inputs);
    launch->variant = together;
    launch->arguments.row_threads = row_threads;
    tw_set_workgroups(builder, launch, tw_parts(thread_groups, TW_THREADS / row_threads) * batches);
}

// Some models' activations pass the range of halves, which inputs of 8 bits allow. Where those would do, inputs are
// divided by this, and reach a million. That costs the smallest ones digits, which a node that asks for F16 must keep.
static float headroom_for(const matmul *job) {
    return tw_is_quantized(job->weights) && inputs_may_be(job, TW_PRECISION_Q8) ? 16 : 1;
}

// See shaders/route.comp.
static tw_tensor add_routes(tw_builder *builder, const matmul *job, int64_t tile_rows) {
    const int64_t experts = job->weights->ne[2] + 1, tiles = tw_rows(job->node) / tile_rows + experts;
    const tw_tensor routes = tw_scratch_tensor(builder, TW_TYPE_I32, tile_rows + 1, tiles, 1, 1);
    tw_launch *launch = tw_add_launch(builder, TW_KERNEL_ROUTE, TW_OP_NONE, job->node);
    tw_bind(builder, launch, TW_MATMUL_IDS, job->ids);
    tw_bind(builder, launch, TW_MATMUL_ROUTES, &routes);
    tw_set_shape(builder, launch, experts, job->node);
    tw_set_workgroups(builder, launch, experts);
    return routes;
}

static void add_tiled(tw_builder *builder, tw_gpu_kernel kernel, const matmul *job) {
    const tw_tensor *node = job->node;
    const int64_t largest = kernel == TW_KERNEL_MATMUL_MATRICES ? 2 * TW_TILE_OUTPUTS : TW_TILE_OUTPUTS;
    const int64_t sharing_weights = job->ids ? tw_rows(node) / job->weights->ne[2] : node->ne[1];
    const int64_t tile_rows = sharing_weights > largest / 2 ? largest : TW_SMALL_TILE_ROWS;

    const tw_tensor routes = job->ids ? add_routes(builder, job, tile_rows) : (tw_tensor){0};
    const tw_tensor inputs = prepare_inputs(builder, kernel, job->inputs, job->ids != NULL);

    const int64_t tiles = job->ids ? routes.ne[1] : tw_parts(node->ne[1], tile_rows) * node->ne[2] * node->ne[3];
    const int64_t workgroups = tw_times(tiles, tw_parts(node->ne[0], largest)), depth = job->weights->ne[0];
    const int64_t slices = job->ids ? 1 : tw_count_slices(builder, tw_times(workgroups, 2), depth, SHORTEST_SLICE);
    matmul part = *job;
    tw_tensor stack;
    if (slices > 1) {
        stack = tw_scratch_tensor(builder, TW_TYPE_F32, node->ne[0], node->ne[1], node->ne[2], node->ne[3] * slices);
        part.result = &stack;
        part.term = NULL;
    }
    tw_launch *launch = add_matmul_launch(builder, kernel, &part, &inputs);
    launch->variant = (uint32_t)tile_rows;
    launch->arguments.extras[TW_EXTRA_TILES] = (uint32_t)tiles;
    tw_set_float_extra(launch, TW_EXTRA_HEADROOM, headroom_for(job));
    tw_bind(builder, launch, TW_MATMUL_ROUTES, job->ids ? &routes : NULL);
    tw_set_slices(launch, slices, depth, TW_TILE_DEPTH);
    tw_set_workgroups(builder, launch, tw_times(workgroups, slices));
    if (slices > 1) {
        tw_next_phase(builder);
        launch = add_joining_launch(builder, TW_KERNEL_COMBINE, job);
        launch->arguments.slices = (uint32_t)slices;
        tw_bind(builder, launch, 1, &stack);
        tw_share_items(builder, launch, node->ne[0], node);
    }
}

static void add_matmul(tw_builder *builder, const matmul *job) {
    (is_streamed(job) ? add_streamed : add_tiled)(builder, kernel_for(builder->traits, job), job);
}

static bool are_alike(const tw_tensor *a, const tw_tensor *b) {
    return a->type == b->type && tw_same_shape(a, b) && memcmp(a->nb, b->nb, sizeof a->nb) == 0 &&
           a->offset % 16 == b->offset % 16;
}

// Gates that are not streamed along with their values go first, into scratch: the plan has not set their place aside.
static void lower_gated(tw_builder *builder) {
    const tw_tensor *unit = tw_step_result(builder);
    matmul gates = matmul_of(builder, tw_source(builder, unit, 0));
    matmul values = matmul_of(builder, tw_source(builder, unit, 1));
    values.result = values.last = unit;
    tw_tensor computed;
    if (is_streamed(&values) && are_alike(gates.weights, values.weights)) {
        values.gates = gates.weights;
    } else {
        computed = tw_scratch_tensor(builder, TW_TYPE_F32, unit->ne[0], unit->ne[1], unit->ne[2], unit->ne[3]);
        gates.result = values.term = &computed;
        add_matmul(builder, &gates);
        tw_next_phase(builder);
    }
    add_matmul(builder, &values);
}

void tw_lower_matmul(tw_builder *builder) {
    if (builder->step->fusion == TW_FUSED_GATE) {
        lower_gated(builder);
        return;
    }
    matmul job = matmul_of(builder, tw_step_node(builder, 0));
    job.result = job.last = tw_step_result(builder);
    job.term = tw_step_term(builder, 1);
    add_matmul(builder, &job);
}
