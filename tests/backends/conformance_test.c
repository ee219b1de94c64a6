// The conformance suite on the CPU engines, and proof that it can fail.
#include <string.h>

#include "backends/conformance/inputs.h"
#include "core/forms.h"
#include "core/memory.h"
#include "core/rules/validate.h"
#include "core/shape.h"
#include "tests/backends/engines.h"
#include "tests/suite.h"

#define REFERENCE "reference:CPU"

typedef struct {
    size_t total;
    size_t outcomes[TW_OUTCOMES];
    double worst_error;
} tally;

// Whether the engine has every op, revision and form of the case. A ggml may be older or newer than some of them.
static bool speaks_of(const tw_engine *engine, const tw_case *chosen) {
    const tw_vocabulary *vocabulary = engine->vocabulary();
    tw_parsed_graph parsed = tw_parse_case(chosen);
    const tw_graph graph = tw_parsed_as_graph(&parsed);
    tw_error error;
    return tw_validate_graph(&graph, vocabulary, NULL, &error) &&
           (!chosen->skips_experts || vocabulary->forms & TW_FORM_SKIPPED_IDS);
}

// Closes both devices. Outcomes other than `expected` are printed.
static tally try_all(tw_engine_device tested, tw_engine_device reference, bool large_too, tw_outcome expected) {
    tally sum = {0};
    tw_case next;
    for (size_t index = 0; tw_case_at(index, &next) && (large_too || !next.is_large); index++) {
        if (!speaks_of(reference.engine, &next)) {
            continue;
        }
        tw_case_result result;
        tw_error error;
        next.is_large = false; // so that it is not run again for its time
        tw_insist(tw_test_case(&next, index, tested, reference, &result, &error), &error);
        sum.total++;
        sum.outcomes[result.outcome]++;
        sum.worst_error = fmax(sum.worst_error, result.error);
        if (result.outcome != expected) {
            char fault[512];
            tw_describe_fault(fault, sizeof fault, &next, &result);
            printf("\n    %s%s", result.outcome == TW_DECLINED || result.outcome == TW_UNCHECKED ? "skipped " : "",
                   fault);
        }
    }
    tested.engine->close(tested.device);
    reference.engine->close(reference.device);
    return sum;
}

static void the_reference_agrees_with_ggml(void) {
    const tw_offer *reference = tw_offer_named(tw_all_devices(), "ggml:CPU");
    const tally sum = try_all(tw_open_cpu(REFERENCE, 1), tw_open_device(reference), true, TW_PASSED);
    CU_ASSERT(sum.total > 500);
    CU_ASSERT(sum.outcomes[TW_UNCHECKED] <= 2); // ggml 0.12 cannot join quantized rows.
    CU_ASSERT_EQUAL(sum.outcomes[TW_PASSED] + sum.outcomes[TW_UNCHECKED], sum.total);
}

static void neither_threads_nor_fusion_change_a_bit(void) {
    static const char *const ENGINES[] = {REFERENCE, "native:CPU"};
    for (size_t i = 0; i < TW_COUNT(ENGINES); i++) {
        const tally sum = try_all(tw_open_cpu(ENGINES[i], 5), tw_open_cpu(ENGINES[i], 1), true, TW_PASSED);
        CU_ASSERT_EQUAL(sum.outcomes[TW_PASSED], sum.total);
        CU_ASSERT_EQUAL(sum.worst_error, 0);
    }
}

static void every_op_type_and_form_has_a_case(void) {
    uint32_t forms = 0;
    bool ops[TW_KNOWN_OPS] = {0}, types[TW_KNOWN_TYPES] = {0};
    const tw_vocabulary *vocabulary = tw_offer_named(tw_all_devices(), "native:CPU")->engine->vocabulary();
    tw_case next;
    for (size_t index = 0; tw_case_at(index, &next); index++) {
        const tw_parsed_graph parsed = tw_parse_case(&next);
        for (size_t i = 0; i < parsed.count; i++) {
            ops[parsed.tensors[i].op] = types[parsed.tensors[i].type] = true;
            forms |= tw_node_forms((tw_op)parsed.tensors[i].op, &parsed.tensors[i], parsed.tensors, vocabulary);
        }
        forms |= next.skips_experts ? TW_FORM_SKIPPED_IDS : 0;
    }
    CU_ASSERT_EQUAL(forms, vocabulary->forms);
    for (uint32_t op = 0; op < TW_KNOWN_OPS; op++) {
        CU_ASSERT(tw_op_is_view(op) || ops[op] == (vocabulary->ops[op].revision != 0));
    }
    for (uint32_t type = 0; type < TW_KNOWN_TYPES; type++) {
        CU_ASSERT_EQUAL(types[type], vocabulary->types[type].block_elements != 0);
    }
}

// ---- An engine with a fault: the reference, but what is read back has been tampered with.

static const tw_engine *honest;
static tw_tensor last_result;
static void (*tamper)(uint8_t *memory, const tw_tensor *result);

static bool compile_and_note(tw_device *device, const tw_graph *graph, tw_buffer *const *buffers, tw_program **program,
                             tw_error *error) {
    last_result = graph->tensors[graph->count - 1];
    return honest->compile(device, graph, buffers, program, error);
}

static bool read_and_tamper(tw_device *device, tw_buffer *buffer, const tw_region *region, void *data,
                            tw_error *error) {
    const bool read = honest->read(device, buffer, region, data, error);
    tamper(data, &last_result);
    return read;
}

static void assert_always_caught(void (*fault)(uint8_t *, const tw_tensor *), tw_outcome expected) {
    tw_engine_device tested = tw_open_cpu(REFERENCE, 1);
    honest = tested.engine;
    tamper = fault;
    tw_engine faulty = *honest;
    faulty.compile = compile_and_note;
    faulty.read = read_and_tamper;
    tested.engine = &faulty;
    const tally sum = try_all(tested, tw_open_cpu(REFERENCE, 1), false, expected);
    CU_ASSERT(sum.total > 300);
    CU_ASSERT_EQUAL(sum.outcomes[expected], sum.total);
}

// Floats by 3 percent, or by a step if that is more, and one integer by 1.
static void skew(uint8_t *memory, const tw_tensor *result) {
    if (result->type >= TW_TYPE_I8 && result->type <= TW_TYPE_I64) {
        memory[result->offset] ^= 1;
        return;
    }
    const int64_t size = tw_known_type((tw_type)result->type)->block_elements;
    for (int64_t index = 0; index < tw_elements(result) / result->ne[0]; index++) {
        const tw_row row = tw_row_in(memory, result, index);
        for (int64_t i = 0; i < result->ne[0] / size; i++) {
            if (size == 1) {
                tw_set(row, i, tw_get(row, i) * (row.type == TW_TYPE_F8_E4M3 ? 1.125f : 1.03f));
            } else { // every field of a block, since the formats keep their scales in different places
                for (size_t byte = 0; byte < row.stride; byte += 2) {
                    ((uint8_t *)tw_block_at(row, i))[byte] ^= 0x40;
                }
            }
        }
    }
}

static uint8_t *end_of(uint8_t *memory, const tw_tensor *result) {
    uint64_t span;
    TW_REQUIRE(tw_tensor_span(result, tw_known_type((tw_type)result->type), &span));
    return memory + result->offset + span;
}

static void overrun(uint8_t *memory, const tw_tensor *result) {
    *end_of(memory, result) = 0;
}

static void underrun(uint8_t *memory, const tw_tensor *result) {
    memory[result->offset - 1] = 0;
}

static void write_nothing(uint8_t *memory, const tw_tensor *result) {
    memset(memory + result->offset, 0xff, (size_t)(end_of(memory, result) - memory) - result->offset);
}

static void a_skewed_kernel_is_caught(void) {
    assert_always_caught(skew, TW_WRONG);
}

static void a_kernel_that_writes_nothing_is_caught(void) {
    assert_always_caught(write_nothing, TW_WRONG);
}

static void a_write_outside_the_result_is_caught(void) {
    assert_always_caught(overrun, TW_STRAYED);
    assert_always_caught(underrun, TW_STRAYED);
}

TW_SUITE(TW_TEST(the_reference_agrees_with_ggml), TW_TEST(neither_threads_nor_fusion_change_a_bit),
         TW_TEST(every_op_type_and_form_has_a_case), TW_TEST(a_skewed_kernel_is_caught),
         TW_TEST(a_kernel_that_writes_nothing_is_caught), TW_TEST(a_write_outside_the_result_is_caught))
