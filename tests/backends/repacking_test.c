// ggml:CPU has ggml repack weights where they lie, and whoever reads them still finds what was written.
#include "backends/conformance/inputs.h"
#include "core/memory.h"
#include "core/text.h"
#include "tests/backends/engines.h"
#include "tests/suite.h"

static const char *const TYPES[] = {"q4_0", "q4_K", "q2_K", "iq4_nl", "mxfp4", "q8_0"};

// The first tensor is the weights. The second has several chunks of them, and the last has a band of eight rows.
static const tw_case MATMULS[] = {
    {"MUL_MAT", .pattern = "48,5 < T:512,48 512,5"},
    {"MUL_MAT", .pattern = "4112 < T:512,4112 512"},
    {"MUL_MAT_ID", .pattern = "24,2,3 < T:256,24,3 256,1,3 i32:2,3"},
};

static tw_error error;

static tw_region region_of(const tw_tensor *tensor) {
    tw_region region = {.tensor = *tensor};
    TW_REQUIRE(tw_tensor_span(tensor, tw_known_type((tw_type)tensor->type), &region.size));
    return region;
}

static double difference(const float *actual, const float *expected, size_t count) {
    double apart = 0, magnitude = 0;
    for (size_t i = 0; i < count; i++) {
        apart += pow(actual[i] - expected[i], 2);
        magnitude += pow(expected[i], 2);
    }
    return apart / magnitude;
}

// Multiplies, reads the weights, and multiplies again. Returns whether other kernels were used the first time.
static bool try_matmul(tw_engine_device on, const tw_case *chosen) {
    tw_parsed_graph parsed = tw_parse_case(chosen);
    const tw_graph graph = tw_parsed_as_graph(&parsed);
    const uint64_t size = parsed.sizes[TW_NOTATION_BUFFER];
    uint8_t *written = tw_alloc_zeroed(size, 3), *read = written + size, *again = read + size;
    tw_buffer *buffers[TW_NOTATION_BUFFER + 1] = {0}, **buffer = &buffers[TW_NOTATION_BUFFER];
    TW_REQUIRE(written != NULL);
    tw_fill_leaves(written, &graph, 1);
    tw_insist(on.engine->allocate(on.device, size, buffer, &error), &error);
    for (size_t i = 0; i < parsed.count; i++) {
        parsed.tensors[i].usage = TW_USAGE_WEIGHTS;
        const tw_region region = region_of(&parsed.tensors[i]);
        tw_insist(on.engine->write(on.device, *buffer, &region, written + region.tensor.offset, &error), &error);
    }
    const tw_region weights = region_of(&parsed.tensors[0]), result = region_of(tw_parsed_result(&parsed));
    tw_program *program = NULL;
    tw_insist(
        on.engine->compile(on.device, &graph, buffers, &program, &error) &&
            on.engine->run(on.device, program, &error) && on.engine->read(on.device, *buffer, &result, read, &error) &&
            on.engine->read(on.device, *buffer, &weights, read + weights.tensor.offset, &error) &&
            on.engine->run(on.device, program, &error) && on.engine->read(on.device, *buffer, &result, again, &error),
        &error);
    CU_ASSERT(memcmp(read + weights.tensor.offset, written + weights.tensor.offset, weights.size) == 0);
    const double apart = difference((float *)read, (float *)again, result.size / sizeof(float));
    CU_ASSERT(apart < 1e-6);
    on.engine->discard(on.device, program);
    on.engine->release(on.device, *buffer);
    free(written);
    return apart > 0;
}

static size_t count_repacked(void) {
    const tw_engine_device on = tw_open_device(tw_offer_named(tw_all_devices(), "ggml:CPU"));
    size_t count = 0;
    for (size_t i = 0; i < TW_COUNT(TYPES) * TW_COUNT(MATMULS); i++) {
        tw_case chosen = MATMULS[i % TW_COUNT(MATMULS)];
        tw_format(chosen.type, sizeof chosen.type, "%s", TYPES[i / TW_COUNT(MATMULS)]);
        count += try_matmul(on, &chosen);
    }
    on.engine->close(on.device);
    return count;
}

static void repacked_weights_are_read_as_written(void) {
    CU_ASSERT(count_repacked() >= TW_COUNT(MATMULS));
}

static void repacking_can_be_turned_off(void) {
    setenv("TENSORWIRE_REPACK", "0", true);
    CU_ASSERT_EQUAL(count_repacked(), 0);
}

TW_SUITE(TW_TEST(repacked_weights_are_read_as_written), TW_TEST(repacking_can_be_turned_off))
