// native:CPU rearranges weights where they lie, and nothing but its speed may show that.
#include "backends/conformance/inputs.h"
#include "backends/cpu/device.h"
#include "core/memory.h"
#include "core/random.h"
#include "tests/backends/engines.h"
#include "tests/suite.h"

#define SIZE (128 * TW_KIB)
#define ROWS 37
#define INPUTS (48 * TW_KIB)
#define RESULTS (80 * TW_KIB)

static const char *const TYPES[] = {"q4_0",  "q4_1",    "q5_0",   "q5_1",  "q8_0",    "iq4_nl", "mxfp4",
                                    "q2_K",  "q3_K",    "q4_K",   "q5_K",  "q6_K",    "iq4_xs", "iq1_s",
                                    "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s",  "tq1_0",
                                    "tq2_0", "q1_0",    "q2_0",   "nvfp4"};

// A matmul, one with its first token, and other ways to read those bytes.
static const tw_case USES[] = {
    {"MUL_MAT", .pattern = "37,7,2 < T:512,37,2 512,7,2"},
    {"MUL_MAT", .pattern = "37 < T:512,37 512"},
    {"MUL_MAT", .pattern = "74,3 < T:256,74 256,3"},
    {"MUL_MAT", .pattern = "20,3 < T:512,20 512,3"},
    {"MUL_MAT", .pattern = "3 < T:512,3 512; MUL_MAT 37,1,2 < T:512,37,2 512,1,2"},
    {"CPY", .pattern = "512,9 < T:512,9"},
};

enum {
    USE_COUNT = TW_COUNT(USES)
};

typedef struct {
    tw_engine_device on;
    tw_buffer *buffers[TW_NOTATION_BUFFER + 1];
    tw_program *programs[USE_COUNT];
} rig;

static uint8_t initial[SIZE];
static tw_error error;

// Every use has its weights, inputs and results in the same places.
static tw_parsed_graph parse_use(size_t use, const char *type) {
    tw_case chosen = USES[use];
    memcpy(chosen.type, type, strlen(type));
    tw_parsed_graph parsed = tw_parse_case(&chosen);
    for (size_t i = 0; i < parsed.count; i++) {
        tw_tensor *tensor = &parsed.tensors[i];
        tensor->offset = tensor->op != TW_OP_NONE ? RESULTS + i * 512 : tensor->type == TW_TYPE_F32 ? INPUTS : 0;
    }
    return parsed;
}

static void write_bytes(const rig *self, uint64_t start, uint64_t size, const uint8_t *bytes) {
    const tw_region region = {.start = start, .size = size};
    tw_insist(self->on.engine->write(self->on.device, self->buffers[TW_NOTATION_BUFFER], &region, bytes, &error),
              &error);
}

static uint8_t *read_bytes(const rig *self, uint64_t start, uint64_t size, uint8_t *bytes) {
    const tw_region region = {.start = start, .size = size};
    tw_insist(self->on.engine->read(self->on.device, self->buffers[TW_NOTATION_BUFFER], &region, bytes, &error),
              &error);
    return bytes;
}

static rig set_up(const char *type, tw_usage usage) {
    rig self = {.on = tw_open_cpu("native:CPU", 3)};
    tw_parsed_graph first = parse_use(0, type);
    const tw_graph first_graph = tw_parsed_as_graph(&first);
    tw_fill_leaves(memset(initial, 0, SIZE), &first_graph, 1);
    tw_insist(self.on.engine->allocate(self.on.device, SIZE, &self.buffers[TW_NOTATION_BUFFER], &error), &error);
    write_bytes(&self, 0, SIZE, initial);
    for (size_t use = 0; use < USE_COUNT; use++) {
        tw_parsed_graph parsed = parse_use(use, type);
        for (size_t i = 0; i < parsed.count; i++) {
            parsed.tensors[i].usage = usage;
        }
        const tw_graph graph = tw_parsed_as_graph(&parsed);
        tw_insist(self.on.engine->compile(self.on.device, &graph, self.buffers, &self.programs[use], &error), &error);
    }
    return self;
}

static void run(const rig *self, size_t use) {
    tw_insist(self->on.engine->run(self->on.device, self->programs[use], &error), &error);
}

static void take_down(const rig *self) {
    for (size_t use = 0; use < USE_COUNT; use++) {
        self->on.engine->discard(self->on.device, self->programs[use]);
    }
    self->on.engine->release(self->on.device, self->buffers[TW_NOTATION_BUFFER]);
    self->on.engine->close(self->on.device);
}

static void weights_are_rearranged_once_and_read_as_written(void) {
    static uint8_t bytes[SIZE];
    for (size_t i = 0; i < TW_COUNT(TYPES); i++) {
        const rig self = set_up(TYPES[i], TW_USAGE_WEIGHTS);
        run(&self, 0);
        const bool has_moved = memcmp(self.buffers[TW_NOTATION_BUFFER]->data, initial, INPUTS) != 0;
        CU_ASSERT_EQUAL(has_moved, self.on.device->tuning != NULL);
        const uint64_t epoch = self.on.device->epoch;
        write_bytes(&self, INPUTS, 64, initial + INPUTS);
        run(&self, 0);
        CU_ASSERT_EQUAL(self.on.device->epoch, epoch);
        CU_ASSERT(memcmp(read_bytes(&self, 101, 999, bytes), initial + 101, 999) == 0);
        take_down(&self);
    }
}

static void a_token_has_the_same_bits_alone_and_in_a_batch(void) {
    uint8_t alone[ROWS * sizeof(float)], together[sizeof alone];
    for (size_t i = 0; i < TW_COUNT(TYPES); i++) {
        const rig self = set_up(TYPES[i], TW_USAGE_WEIGHTS);
        run(&self, 0);
        read_bytes(&self, RESULTS + 2 * 512, sizeof together, together);
        run(&self, 1);
        CU_ASSERT(memcmp(read_bytes(&self, RESULTS + 2 * 512, sizeof alone, alone), together, sizeof alone) == 0);
        take_down(&self);
    }
}

static void a_view_of_weights_that_is_met_first_keeps_them_plain(void) {
    float actual[3], expected[3];
    const rig moving = set_up("q4_0", TW_USAGE_WEIGHTS), still = set_up("q4_0", TW_USAGE_COMPUTE);
    run(&moving, 4);
    run(&still, 4);
    read_bytes(&moving, RESULTS + 2 * 512, sizeof actual, (uint8_t *)actual);
    read_bytes(&still, RESULTS + 2 * 512, sizeof expected, (uint8_t *)expected);
    CU_ASSERT(actual[0] == expected[0] && actual[2] == expected[2]);
    take_down(&moving);
    take_down(&still);
}

static void act_at_random(const rig *self, uint64_t seed, uint8_t *seen) {
    const uint64_t action = tw_random(&seed) % 8;
    const uint64_t start = tw_random(&seed) % INPUTS, size = tw_random(&seed) % INPUTS;
    if (action == 0) {
        write_bytes(self, start, 1, (uint8_t[]){initial[start] ^ 1});
    } else if (action == 1) {
        read_bytes(self, start, size, seen);
    } else {
        run(self, action < 6 ? 0 : tw_random(&seed) % USE_COUNT);
        read_bytes(self, RESULTS, SIZE - RESULTS, seen);
    }
}

static void any_mix_of_uses_is_as_with_weights_that_stay_put(void) {
    static uint8_t actual[SIZE], expected[SIZE];
    for (size_t i = 0; i < TW_COUNT(TYPES); i++) {
        const rig moving = set_up(TYPES[i], TW_USAGE_WEIGHTS), still = set_up(TYPES[i], TW_USAGE_COMPUTE);
        for (uint64_t step = 0; step < 300; step++) {
            act_at_random(&moving, 1000 * i + step, actual);
            act_at_random(&still, 1000 * i + step, expected);
            TW_REQUIRE(memcmp(actual, expected, SIZE) == 0);
        }
        CU_ASSERT(memcmp(read_bytes(&moving, 0, SIZE, actual), read_bytes(&still, 0, SIZE, expected), SIZE) == 0);
        take_down(&moving);
        take_down(&still);
    }
}

TW_SUITE(TW_TEST(weights_are_rearranged_once_and_read_as_written),
         TW_TEST(a_token_has_the_same_bits_alone_and_in_a_batch),
         TW_TEST(a_view_of_weights_that_is_met_first_keeps_them_plain),
         TW_TEST(any_mix_of_uses_is_as_with_weights_that_stay_put))
