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
} product;

static product product_of(const tw_builder *builder, const tw_tensor *node) {
    return (product){.node = node,
                     .weights = tw_source(builder, node, 0),
                     .inputs = tw_source(builder, node, 1),
                     .ids = tw_source(builder, node, 2),
                     .result = node,
                     .last = node};
}

// ---- Choosing a kernel

// Streaming reads an expert once for each row that chose it.
static bool is_streamed(const product *job) {
    if (tw_tensor_is_empty(job->weights)) {
        return true;
    }
    return job->ids ? tw_rows(job->node) <= TW_MAX(2 * job->weights->ne[2], MOST_STREAMED)
                    : job->node->ne[1] <= MOST_STREAMED;
}

static bool inputs_may_be(const product *job, tw_precision format) {
    return !tw_is_finer_than(job->node->params[TW_MATMUL_INPUT_PRECISION], format);
}

// Halves lack the digits of F32 and the range of BF16, whether the weights have those types or the node asks for them.
static tw_gpu_kernel kernel_for(const tw_gpu_traits *traits, const product *job) {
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

static bool takes_levels(tw_gpu_kernel kernel) {
    return kernel == TW_KERNEL_MATVEC_DOTS || kernel == TW_KERNEL_MATMUL_DOTS;
}

// ---- Inputs

// As a tensor of bytes. See shaders/lib/levels.glsl.
static tw_tensor levels_for(const tw_tensor *inputs) {
    tw_tensor levels = {.type = TW_TYPE_I8, .buffer = TW_SCRATCH, .nb = {1}};
    memcpy(levels.ne, inputs->ne, sizeof levels.ne);
    levels.ne[0] = tw_parts(inputs->ne[0] + inputs->ne[0] / 4, 16) * 16;
    for (int dim = 1; dim < TW_MAX_DIMS; dim++) {
        levels.nb[dim] = (uint64_t)tw_times((int64_t)levels.nb[dim - 1], levels.ne[dim - 1]);
    }
    return levels;
}

static uint64_t size_of(const tw_tensor *levels) {
    return (uint64_t)tw_times((int64_t)levels->nb[3], levels->ne[3]);
}

uint64_t tw_room_for_levels(const tw_builder *builder) {
    uint64_t room = 0;
    for (const tw_tensor *node = builder->graph->tensors; node < builder->graph->tensors + builder->graph->count;
         node++) {
        if ((node->op == TW_OP_MUL_MAT || node->op == TW_OP_MUL_MAT_ID) && tw_tensor_computes(node)) {
            const product job = product_of(builder, node);
            const tw_tensor levels = levels_for(job.inputs);
            room = takes_levels(kernel_for(builder->traits, &job)) ? TW_MAX(room, size_of(&levels)) : room;
        }
    }
    return room;
}

static void bind_inputs(tw_builder *builder, tw_launch *launch, uint32_t slot, const tw_tensor *inputs) {
    tw_bind_wide(builder, launch, slot, inputs);
    if (inputs->type == TW_TYPE_I8) {
        launch->arguments.operands[slot].form = TW_FORM_LEVELS;
    }
}

static void add_quantize(tw_builder *builder, const tw_tensor *levels, const tw_tensor *inputs) {
    const uint32_t team = tw_team_for(TW_MAX(inputs->ne[0] / 8, 4), TW_THREADS);
    tw_launch *launch = tw_add_launch(builder, TW_KERNEL_QUANTIZE, TW_OP_NONE, inputs);
    bind_inputs(builder, launch, TW_RESULT, levels);
    tw_bind_wide(builder, launch, 1, inputs);
    tw_share_rows(builder, launch, inputs, team);
    launch->arguments.stretch = 8 * team;
    tw_set_groups(builder, launch, tw_times(launch->groups, tw_parts(inputs->ne[0], 8 * team)));
}

static tw_tensor add_passing_levels(tw_builder *builder, const tw_tensor *inputs) {
    tw_tensor levels = levels_for(inputs);
    levels.offset = tw_take_scratch(builder, size_of(&levels));
    add_quantize(builder, &levels, inputs);
    tw_next_turn(builder);
    return levels;
}

// The kept levels can be replaced only if nothing that runs at the same time, or later, still reads them.
static tw_tensor quantized(tw_builder *builder, const tw_tensor *inputs, size_t earliest) {
    const tw_tensor levels = levels_for(inputs);
    if (builder->levels.source != inputs) {
        if (builder->levels.free_from > builder->turn) {
            return add_passing_levels(builder, inputs);
        }
        add_quantize(builder, &levels, inputs);
        tw_next_turn(builder);
        builder->levels.source = inputs;
        builder->levels.ready_from = builder->turn;
    }
    builder->turn = TW_MAX(TW_MAX(builder->turn, earliest), builder->levels.ready_from);
    builder->levels.free_from = TW_MAX(builder->levels.free_from, builder->turn + 1);
    return levels;
}

// The inputs as the kernel reads them. Moves on to the turn in which it does, which with `waits` is a later one.
static tw_tensor prepare_inputs(tw_builder *builder, tw_gpu_kernel kernel, const tw_tensor *inputs, bool waits) {
    if (tw_is_quantized(inputs)) {
        const tw_tensor floats = tw_add_floats_of(builder, inputs);
        tw_next_turn(builder);
        return takes_levels(kernel) ? add_passing_levels(builder, &floats) : floats;
    }
    if (takes_levels(kernel)) {
        return quantized(builder, inputs, builder->turn + waits);
    }
    builder->turn += waits;
    return *inputs;
}

// ---- Launches

static tw_launch *add_joining_launch(tw_builder *builder, tw_gpu_kernel kernel, const product *job) {
    tw_launch *launch = tw_add_launch(builder, kernel, job->term || job->gates ? job->last->op : TW_OP_NONE, job->last);
    tw_bind(builder, launch, TW_RESULT, job->result);
    tw_bind(builder, launch, TW_PRODUCT_TERM, job->term);
    return launch;
}

static tw_launch *add_product_launch(tw_builder *builder, tw_gpu_kernel kernel, const product *job,
                                     const tw_tensor *inputs) {
    tw_launch *launch = add_joining_launch(builder, kernel, job);
    tw_bind_wide(builder, launch, TW_PRODUCT_WEIGHTS, job->weights);
    bind_inputs(builder, launch, TW_PRODUCT_INPUTS, inputs);
    tw_bind(builder, launch, TW_PRODUCT_IDS, job->ids);
    tw_bind_wide(builder, launch, TW_PRODUCT_GATES, job->gates);
    tw_set_shape(builder, launch, job->node->ne[0], job->node);
    launch->work = (uint64_t)tw_times(tw_elements(job->node), job->weights->ne[0] * (job->gates ? 2 : 1));
    return launch;
}

// A subgroup to a row, unless the row is shorter, or long and one of too few to fill the device.
static uint32_t team_for_streaming(const tw_gpu_traits *traits, const product *job, int64_t teams) {
    const int64_t loads = tw_parts(job->weights->ne[0], tw_is_quantized(job->weights) ? 32 : 8);
    uint32_t team = tw_team_for(loads, traits->lanes);
    while (team < TW_THREADS && team < loads && tw_times(teams, team) < (int64_t)traits->units * 1024) {
        team *= 2;
    }
    return team;
}

static void add_streamed(tw_builder *builder, tw_gpu_kernel kernel, const product *job) {
    const tw_tensor inputs = prepare_inputs(builder, kernel, job->inputs, false), *node = job->node;
    const uint32_t together = job->ids ? 1 : tw_team_for(node->ne[1], MOST_STREAMED);
    const int64_t teams = tw_parts(node->ne[0], job->gates ? 1 : 2);
    const int64_t batches = tw_parts(node->ne[1], together) * node->ne[2] * node->ne[3];
    const uint32_t team = TW_MAX(team_for_streaming(builder->traits, job, teams * batches), together);
    tw_launch *launch = add_product_launch(builder, kernel, job, &inputs);
    launch->variant = together;
    launch->arguments.team = team;
    tw_set_groups(builder, launch, tw_parts(teams, TW_THREADS / team) * batches);
}

// Some models' activations pass the range of halves, which inputs of 8 bits allow. Where those would do, inputs are
// divided by this, and reach a million. That costs the smallest ones digits, which a node that asks for F16 must keep.
static float headroom_for(const product *job) {
    return tw_is_quantized(job->weights) && inputs_may_be(job, TW_PRECISION_Q8) ? 16 : 1;
}

// See shaders/route.comp.
static tw_tensor add_routes(tw_builder *builder, const product *job, int64_t tile_rows) {
    const int64_t experts = job->weights->ne[2] + 1, tiles = tw_rows(job->node) / tile_rows + experts;
    const tw_tensor routes = tw_scratch_tensor(builder, TW_TYPE_I32, tile_rows + 1, tiles, 1, 1);
    tw_launch *launch = tw_add_launch(builder, TW_KERNEL_ROUTE, TW_OP_NONE, job->node);
    tw_bind(builder, launch, TW_PRODUCT_IDS, job->ids);
    tw_bind(builder, launch, TW_PRODUCT_ROUTES, &routes);
    tw_set_shape(builder, launch, experts, job->node);
    tw_set_groups(builder, launch, experts);
    return routes;
}

static void add_tiled(tw_builder *builder, tw_gpu_kernel kernel, const product *job) {
    const tw_tensor *node = job->node;
    const int64_t largest = kernel == TW_KERNEL_MATMUL_MATRICES ? 2 * TW_TILE_OUTPUTS : TW_TILE_OUTPUTS;
    const int64_t sharing_weights = job->ids ? tw_rows(node) / job->weights->ne[2] : node->ne[1];
    const int64_t tile_rows = sharing_weights > largest / 2 ? largest : TW_SMALL_TILE_ROWS;

    const tw_tensor routes = job->ids ? add_routes(builder, job, tile_rows) : (tw_tensor){0};
    const tw_tensor inputs = prepare_inputs(builder, kernel, job->inputs, job->ids != NULL);

    const int64_t tiles = job->ids ? routes.ne[1] : tw_parts(node->ne[1], tile_rows) * node->ne[2] * node->ne[3];
    const int64_t groups = tw_times(tiles, tw_parts(node->ne[0], largest)), depth = job->weights->ne[0];
    const int64_t slices = job->ids ? 1 : tw_count_slices(builder, tw_times(groups, 2), depth, SHORTEST_SLICE);
    product part = *job;
    tw_tensor stack;
    if (slices > 1) {
        stack = tw_scratch_tensor(builder, TW_TYPE_F32, node->ne[0], node->ne[1], node->ne[2], node->ne[3] * slices);
        part.result = &stack;
        part.term = NULL;
    }
    tw_launch *launch = add_product_launch(builder, kernel, &part, &inputs);
    launch->variant = (uint32_t)tile_rows;
    launch->arguments.words[TW_WORD_TILES] = (uint32_t)tiles;
    tw_set_float_word(launch, TW_WORD_HEADROOM, headroom_for(job));
    tw_bind(builder, launch, TW_PRODUCT_ROUTES, job->ids ? &routes : NULL);
    tw_set_slices(launch, slices, depth, TW_TILE_DEPTH);
    tw_set_groups(builder, launch, tw_times(groups, slices));
    if (slices > 1) {
        tw_next_turn(builder);
        launch = add_joining_launch(builder, TW_KERNEL_COMBINE, job);
        launch->arguments.slices = (uint32_t)slices;
        tw_bind(builder, launch, 1, &stack);
        tw_share_items(builder, launch, node->ne[0], node);
    }
}

static void add_product(tw_builder *builder, const product *job) {
    (is_streamed(job) ? add_streamed : add_tiled)(builder, kernel_for(builder->traits, job), job);
}

static bool are_alike(const tw_tensor *a, const tw_tensor *b) {
    return a->type == b->type && tw_same_shape(a, b) && memcmp(a->nb, b->nb, sizeof a->nb) == 0 &&
           a->offset % 16 == b->offset % 16;
}

// Gates that are not streamed along with their values go first, into scratch: the plan has not set their place aside.
static void lower_gated(tw_builder *builder) {
    const tw_tensor *unit = tw_step_result(builder);
    product gates = product_of(builder, tw_source(builder, unit, 0));
    product values = product_of(builder, tw_source(builder, unit, 1));
    values.result = values.last = unit;
    tw_tensor computed;
    if (is_streamed(&values) && are_alike(gates.weights, values.weights)) {
        values.gates = gates.weights;
    } else {
        computed = tw_scratch_tensor(builder, TW_TYPE_F32, unit->ne[0], unit->ne[1], unit->ne[2], unit->ne[3]);
        gates.result = values.term = &computed;
        add_product(builder, &gates);
        tw_next_turn(builder);
    }
    add_product(builder, &values);
}

void tw_lower_product(tw_builder *builder) {
    if (builder->step->fusion == TW_FUSED_GATE) {
        lower_gated(builder);
        return;
    }
    product job = product_of(builder, tw_step_node(builder, 0));
    job.result = job.last = tw_step_result(builder);
    job.term = tw_step_term(builder, 1);
    add_product(builder, &job);
}
