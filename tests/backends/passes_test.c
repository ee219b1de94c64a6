// Whatever the passes decide, a graph's outputs are bit for bit those of running its nodes one at a time.
#include "backends/conformance/inputs.h"
#include "core/memory.h"
#include "core/passes/excerpt.h"
#include "core/passes/passes.h"
#include "core/rules/validate.h"
#include "core/shape.h"
#include "tests/backends/engines.h"
#include "tests/backends/fusable_graph.h"
#include "tests/suite.h"

#define SEEDS 1000

typedef struct {
    tw_engine_device cpu;
    tw_random_graph random;
    tw_plan plan;
    tw_buffer *buffers[TW_RANDOM_HANDLES];
    uint64_t state;
} bench;

typedef void schedule(bench *on);

static void run_range(bench *on, size_t first, size_t end) {
    tw_graph part = {0};
    tw_error error;
    tw_insist(tw_graph_excerpt(&part, &on->random.graph, first, end, &error) &&
                  tw_run_once(on->cpu, &part, on->buffers, &error),
              &error);
    tw_graph_free(&part);
}

static void one_node_at_a_time(bench *on) {
    for (size_t i = 0; i < on->random.graph.count; i++) {
        run_range(on, i, i + 1);
    }
}

static void all_at_once(bench *on) {
    tw_error error;
    tw_insist(tw_run_once(on->cpu, &on->random.graph, on->buffers, &error), &error);
}

static void cut_in_two(bench *on) {
    const size_t cut = tw_random(&on->state) % on->random.graph.count;
    run_range(on, 0, cut);
    run_range(on, cut, on->random.graph.count);
}

static void run_shuffled(bench *on, tw_step *steps, size_t count) {
    for (; count > 0; count--) {
        tw_step *chosen = &steps[tw_random(&on->state) % count];
        run_range(on, (size_t)chosen->nodes[0], (size_t)chosen->nodes[chosen->count - 1] + 1);
        *chosen = steps[count - 1];
    }
}

static void any_order_between_barriers(bench *on) {
    for (size_t first = 0, end = 1; first < on->plan.count; end++) {
        if (end == on->plan.count || on->plan.steps[end].after_barrier) {
            run_shuffled(on, &on->plan.steps[first], end - first);
            first = end;
        }
    }
}

static void ignoring_barriers(bench *on) {
    run_shuffled(on, on->plan.steps, on->plan.count);
}

static void fill_leaves(uint8_t *memory, const tw_graph *graph, uint64_t handle, uint64_t state) {
    for (const tw_tensor *leaf = graph->tensors; leaf < graph->tensors + graph->count; leaf++) {
        for (int64_t i = 0; leaf->op == TW_OP_NONE && leaf->buffer == handle && i < tw_elements(leaf); i++) {
            const float fraction = (float)(tw_random(&state) % 1000) / 1000;
            tw_set(tw_row_in(memory, leaf, 0), i,
                   leaf->type == TW_TYPE_I32 ? fraction * TW_FUSABLE_INDICES : fraction - 0.5f);
        }
    }
}

// Returns the bytes of all that outlives the graph, one tensor after the other.
static tw_bytes outputs_of(bench *on, schedule *run) {
    const tw_graph *graph = &on->random.graph;
    tw_error error;
    for (uint64_t handle = 1; handle < TW_RANDOM_HANDLES; handle++) {
        const tw_region whole = tw_first_bytes(on->random.sizes[handle] + 1);
        uint8_t *memory = tw_alloc_zeroed(whole.size, 1);
        TW_REQUIRE(memory);
        fill_leaves(memory, graph, handle, 1);
        tw_insist(on->cpu.engine->allocate(on->cpu.device, whole.size, &on->buffers[handle], &error) &&
                      on->cpu.engine->write(on->cpu.device, on->buffers[handle], &whole, memory, &error),
                  &error);
        free(memory);
    }
    run(on);
    tw_bytes outputs = {0};
    for (size_t i = 0; i < graph->count; i++) {
        const tw_footprint bytes = tw_footprint_of(&graph->tensors[i]);
        const tw_region region = {.tensor = graph->tensors[i], .size = bytes.end - bytes.start};
        if (tw_outlives_graph(graph, i)) {
            uint8_t *room = tw_bytes_extend(&outputs, region.size);
            TW_REQUIRE(room && on->cpu.engine->read(on->cpu.device, on->buffers[bytes.buffer], &region, room, &error));
        }
    }
    for (uint64_t handle = 1; handle < TW_RANDOM_HANDLES; handle++) {
        on->cpu.engine->release(on->cpu.device, on->buffers[handle]);
    }
    return outputs;
}

typedef struct {
    size_t changed; // graphs whose outputs differ
    size_t fused[TW_ALL_FUSIONS + 1];
    size_t without_barrier;
} findings;

// Odd seeds make graphs of all kinds of op, and even ones graphs for fusion.
static findings compare_with_plain_order(schedule *run) {
    findings found = {0};
    bench on = {.cpu = tw_open_device(tw_device_under_test())};
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        if (seed % 2) {
            TW_REQUIRE(tw_random_graph_init(&on.random, seed));
        } else {
            tw_fusable_graph_init(&on.random, seed);
        }
        const tw_buffer_sizes sizes = tw_random_graph_buffers(&on.random);
        tw_error error;
        tw_insist(tw_validate_graph(&on.random.graph, on.cpu.engine->vocabulary(), &sizes, &error) &&
                      tw_plan_graph(&on.plan, &on.random.graph, TW_ALL_FUSIONS, &error),
                  &error);
        for (size_t i = 0; i < on.plan.count; i++) {
            found.fused[on.plan.steps[i].fusion]++;
            found.without_barrier += !on.plan.steps[i].after_barrier;
        }
        tw_bytes expected = outputs_of(&on, one_node_at_a_time), actual = outputs_of(&on, run);
        TW_REQUIRE(expected.size > 0 && actual.size == expected.size);
        found.changed += memcmp(expected.data, actual.data, expected.size) != 0;
        tw_bytes_free(&expected);
        tw_bytes_free(&actual);
        tw_plan_free(&on.plan);
        tw_graph_free(&on.random.graph);
    }
    on.cpu.engine->close(on.cpu.device);
    return found;
}

static void fusion_never_changes_an_output(void) {
    const findings found = compare_with_plain_order(all_at_once);
    CU_ASSERT_EQUAL(found.changed, 0);
    for (unsigned fusion = 1; fusion < TW_ALL_FUSIONS; fusion *= 2) {
        printf("%zu ", found.fused[fusion]);
        CU_ASSERT(found.fused[fusion] >= 100);
    }
}

static void steps_between_barriers_may_run_in_any_order(void) {
    const findings found = compare_with_plain_order(any_order_between_barriers);
    printf("%zu ", found.without_barrier);
    CU_ASSERT_EQUAL(found.changed, 0);
    CU_ASSERT(found.without_barrier >= 1000);
}

static void the_barriers_are_needed(void) {
    CU_ASSERT(compare_with_plain_order(ignoring_barriers).changed > SEEDS / 2);
}

static void a_graph_may_be_cut_anywhere(void) {
    CU_ASSERT_EQUAL(compare_with_plain_order(cut_in_two).changed, 0);
}

static void only_the_fusions_that_an_engine_lists_are_made(void) {
    for (uint64_t seed = 0; seed < 100; seed++) {
        tw_random_graph random;
        tw_plan plan;
        tw_error error;
        const unsigned listed = seed % (TW_ALL_FUSIONS + 1);
        tw_fusable_graph_init(&random, seed);
        TW_REQUIRE(tw_plan_graph(&plan, &random.graph, listed, &error));
        for (size_t i = 0; i < plan.count; i++) {
            CU_ASSERT_EQUAL(plan.steps[i].fusion & ~listed, 0);
        }
        tw_plan_free(&plan);
        tw_graph_free(&random.graph);
    }
}

TW_SUITE(TW_TEST(fusion_never_changes_an_output), TW_TEST(steps_between_barriers_may_run_in_any_order),
         TW_TEST(the_barriers_are_needed), TW_TEST(a_graph_may_be_cut_anywhere),
         TW_TEST(only_the_fusions_that_an_engine_lists_are_made))
