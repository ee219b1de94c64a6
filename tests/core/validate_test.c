#include "core/rules/validate.h"

#include <stdio.h>
#include <string.h>

#include "core/graph_notation.h"
#include "tests/core/bounds.h"
#include "tests/core/mutate_graph.h"
#include "tests/core/random_graph.h"
#include "tests/suite.h"

#define RANDOM_GRAPHS 500
#define MUTANTS_PER_GRAPH 20

static tw_vocabulary vocabulary;

// With one op and one type that our tables lack.
static tw_parsed_graph parse(const char *op, const char *node) {
    tw_vocabulary_init(&vocabulary);
    vocabulary.ops[vocabulary.op_count++] = (tw_op_info){.name = "NOVEL", .revision = 1, .params = TW_MAX_PARAMS};
    vocabulary.types[vocabulary.type_count++] = (tw_type_info){"q3_new", 64, 26};
    return tw_notation_parse(&vocabulary, op, node);
}

// Tensors 0 and 1 are added up in tensor 2. Tensor 1 ends the buffer.
static tw_parsed_graph sum(void) {
    return parse("ADD", "4,3 < 4,3 4,3");
}

static bool validate(tw_parsed_graph *parsed, tw_error *error) {
    const tw_graph graph = tw_parsed_as_graph(parsed);
    const tw_buffer_sizes buffers = tw_parsed_buffers(parsed);
    return tw_validate_graph(&graph, &vocabulary, &buffers, error);
}

static bool is_accepted(tw_parsed_graph parsed) {
    tw_error error;
    if (!validate(&parsed, &error)) {
        printf("\n%s\n", error.message);
        return false;
    }
    return true;
}

static bool is_refused(tw_parsed_graph parsed, tw_code code, const char *reason) {
    tw_error error = {.message = "accepted"};
    if (validate(&parsed, &error) || error.code != code || !strstr(error.message, reason)) {
        printf("\nexpected '%s': %s\n", reason, error.message);
        return false;
    }
    return true;
}

static void unknown_handle(void) {
    static const uint64_t HANDLES[] = {TW_NO_BUFFER, TW_NOTATION_BUFFER + 1, UINT64_MAX};
    for (size_t i = 0; i < TW_COUNT(HANDLES); i++) {
        tw_parsed_graph parsed = sum();
        parsed.tensors[1].buffer = HANDLES[i];
        CU_ASSERT(is_refused(parsed, TW_INVALID, "unknown buffer"));
    }
}

static void freed_buffer(void) {
    tw_parsed_graph parsed = sum();
    parsed.sizes[TW_NOTATION_BUFFER] = 0;
    CU_ASSERT(is_refused(parsed, TW_INVALID, "unknown buffer"));
}

static void range_past_the_end(void) {
    tw_parsed_graph exact = sum(), short_buffer = exact, wrapping = exact, padded = exact;
    short_buffer.sizes[TW_NOTATION_BUFFER]--;
    wrapping.tensors[0].offset = UINT64_MAX - 3;
    padded.tensors[1].slack = 1;
    CU_ASSERT(is_accepted(exact));
    CU_ASSERT(is_refused(short_buffer, TW_INVALID, "past the end"));
    CU_ASSERT(is_refused(wrapping, TW_INVALID, "past the end"));
    CU_ASSERT(is_refused(padded, TW_INVALID, "past the end"));
}

static void shapes_that_do_not_fit_the_op(void) {
    CU_ASSERT(is_refused(parse("ADD", "4,3 < 4,3 4,2"), TW_INVALID, "ADD: "));
}

static void unknown_type(void) {
    tw_parsed_graph parsed = sum();
    parsed.tensors[0].type = vocabulary.type_count;
    CU_ASSERT(is_refused(parsed, TW_UNSUPPORTED, "unknown type"));
    parsed = sum();
    vocabulary.types[TW_TYPE_F32].block_elements = 0;
    CU_ASSERT(is_refused(parsed, TW_UNSUPPORTED, "unknown type"));
}

static void unknown_op(void) {
    tw_parsed_graph parsed = sum();
    parsed.tensors[2].op = vocabulary.op_count;
    CU_ASSERT(is_refused(parsed, TW_UNSUPPORTED, "unknown op"));
    parsed = sum();
    vocabulary.ops[TW_OP_ADD].revision = 0;
    CU_ASSERT(is_refused(parsed, TW_UNSUPPORTED, "unknown op"));
}

static void unknown_parameter_or_source(void) {
    CU_ASSERT(is_refused(parse("ADD", "4 < 4 4 | 1"), TW_UNSUPPORTED, "no parameter 0"));
    CU_ASSERT(is_refused(parse("ADD", "4 < 4 4 4"), TW_UNSUPPORTED, "no source 2"));
}

static void missing_node(void) {
    tw_parsed_graph parsed = sum();
    parsed.tensors[2].src[1] = TW_NO_TENSOR;
    CU_ASSERT(is_refused(parsed, TW_INVALID, "source 1 is missing"));
    parsed.tensors[2].src[1] = 3;
    CU_ASSERT(is_refused(parsed, TW_INVALID, "does not come before"));
    parsed.tensors[2].src[1] = -2;
    CU_ASSERT(is_refused(parsed, TW_INVALID, "does not come before"));
}

static void cycle(void) {
    tw_parsed_graph of_one = sum(), of_two = of_one, of_views = of_one;
    of_one.tensors[2].src[0] = 2;
    of_two.tensors[1].op = TW_OP_NEG;
    of_two.tensors[1].src[0] = 2;
    of_views.tensors[1].view = 1;
    CU_ASSERT(is_refused(of_one, TW_INVALID, "does not come before"));
    CU_ASSERT(is_refused(of_two, TW_INVALID, "does not come before"));
    CU_ASSERT(is_refused(of_views, TW_INVALID, "does not come before"));
}

static void a_cast_may_name_itself(void) {
    tw_parsed_graph parsed = parse("CPY", "f16:4,3 < 4,3");
    parsed.tensors[1].src[1] = 1;
    CU_ASSERT(is_accepted(parsed));
}

static void a_view_starts_in_a_tensor_that_is_no_view(void) {
    tw_parsed_graph parsed = sum();
    parsed.tensors[1].view = 0;
    CU_ASSERT(is_accepted(parsed));
    parsed.tensors[2].view = 1;
    CU_ASSERT(is_refused(parsed, TW_INVALID, "tensor that it views"));
    parsed.tensors[2].view = 0;
    parsed.tensors[2].offset = parsed.tensors[0].offset - sizeof(float);
    CU_ASSERT(is_refused(parsed, TW_INVALID, "tensor that it views"));
}

static void a_stride_over_4_gib(void) {
    CU_ASSERT(is_accepted(parse("CONT", "4,3 < 4,3/4,5000000000")));
}

static void a_tensor_with_no_rows(void) {
    tw_parsed_graph parsed = parse("MUL_MAT", "3,0 < 8,3 8,0");
    CU_ASSERT(is_accepted(parsed));
    for (size_t i = 1; i < parsed.count; i++) {
        parsed.tensors[i].buffer = TW_NO_BUFFER;
        parsed.tensors[i].offset = 0;
    }
    CU_ASSERT(is_accepted(parsed));
}

static void element_counts_are_bounded(void) {
    static const char *const TOO_LARGE[] = {
        "4,-1",
        "4294967296,4294967296/0,0",     // the product wraps around to 0
        "0,4294967296,4294967296/4,0,0", // so does the number of rows
        "1,3/4,9223372036854775807",
    };
    for (size_t i = 0; i < TW_COUNT(TOO_LARGE); i++) {
        CU_ASSERT(is_refused(parse("NONE", TOO_LARGE[i]), TW_INVALID, "negative or too large"));
    }
    CU_ASSERT(is_refused(parse("SUM", "1 < 4,1000000000000/4,0"), TW_INVALID, "too many"));
    CU_ASSERT(is_accepted(parse("SUM", "1 < 4,1000/4,0")));
    CU_ASSERT(is_accepted(parse("NONE", "q4_K:7168,2048,384")));
}

static void rows_are_whole_blocks(void) {
    CU_ASSERT(is_refused(parse("NONE", "q4_0:48"), TW_INVALID, "whole blocks"));
    CU_ASSERT(is_accepted(parse("TRANSPOSE", "q4_0:3,64/36,18 < q4_0:64,3")));

    tw_parsed_graph parsed = parse("CONT", "48 < q4_0:64 q4_0:48");
    parsed.tensors[1].view = 0;
    parsed.tensors[2].src[0] = 1;
    parsed.tensors[2].src[1] = TW_NO_TENSOR;
    CU_ASSERT(is_refused(parsed, TW_INVALID, "CONT: source 0: a row of 48"));
}

static void offsets_and_strides_are_aligned(void) {
    tw_parsed_graph parsed = sum();
    parsed.tensors[0].offset += 2;
    CU_ASSERT(is_refused(parsed, TW_INVALID, "not aligned"));
    CU_ASSERT(is_refused(parse("NONE", "4,3/4,18"), TW_INVALID, "not aligned"));
    CU_ASSERT(is_accepted(parse("NONE", "4,1/4,18")));
    CU_ASSERT(is_accepted(parse("NONE", "mxfp4:32,3")));
}

static void a_foreign_op_gets_the_generic_checks(void) {
    tw_parsed_graph parsed = parse("NOVEL", "7 < 4,3 - i8:5 | 1 2 3");
    CU_ASSERT(is_accepted(parsed));
    parsed.sizes[TW_NOTATION_BUFFER]--;
    CU_ASSERT(is_refused(parsed, TW_INVALID, "past the end"));

    parsed = parse("NOVEL", "7 < 4,3 4");
    parsed.tensors[1].view = 0;
    parsed.tensors[1].offset -= 2;
    CU_ASSERT(is_refused(parsed, TW_INVALID, "NOVEL: source 1: its offset"));
}

static void a_known_op_takes_a_foreign_type(void) {
    CU_ASSERT(is_accepted(parse("MUL_MAT", "3,5 < q3_new:128,3 128,5")));
    CU_ASSERT(is_refused(parse("MUL_MAT", "3,5 < q3_new:96,3 96,5"), TW_INVALID, "whole blocks"));
}

static void a_query_needs_no_buffers(void) {
    tw_parsed_graph parsed = parse("SET_ROWS", "f16:4,9 < 4,3 i64:3 f16:4,9");
    tw_graph graph = tw_parsed_as_graph(&parsed);
    tw_error error;
    for (size_t i = 0; i < parsed.count; i++) {
        parsed.tensors[i].buffer = TW_NO_BUFFER;
        parsed.tensors[i].offset = 0;
    }
    CU_ASSERT_TRUE(tw_validate_graph(&graph, &vocabulary, NULL, &error));
    parsed.tensors[1].ne[0]++;
    CU_ASSERT_FALSE(tw_validate_graph(&graph, &vocabulary, NULL, &error));
    graph.count = 1;
    CU_ASSERT_TRUE(tw_validate_graph(&graph, &vocabulary, NULL, &error));
}

static void too_many_tensors(void) {
    const tw_graph graph = {.count = TW_MAX_GRAPH_TENSORS + 1};
    tw_error error;
    TW_REQUIRE(!tw_validate_graph(&graph, &vocabulary, NULL, &error));
    CU_ASSERT_EQUAL(error.code, TW_EXHAUSTED);
}

static bool region_is_valid(tw_parsed_graph parsed, uint64_t start, uint64_t size) {
    const tw_region region = {parsed.tensors[0], start, size};
    const tw_buffer_sizes buffers = tw_parsed_buffers(&parsed);
    tw_error error;
    return tw_validate_region(&region, &vocabulary, &buffers, &error);
}

static void a_region_lies_in_its_tensor_and_buffer(void) {
    tw_parsed_graph parsed = parse("NONE", "4,3");
    CU_ASSERT_TRUE(region_is_valid(parsed, 0, 48));
    CU_ASSERT_TRUE(region_is_valid(parsed, 47, 1));
    CU_ASSERT_FALSE(region_is_valid(parsed, 47, 2));
    CU_ASSERT_FALSE(region_is_valid(parsed, 8, UINT64_MAX));
    CU_ASSERT_FALSE(region_is_valid(parsed, 0, 0));
    parsed.sizes[TW_NOTATION_BUFFER]--;
    CU_ASSERT_FALSE(region_is_valid(parsed, 0, 1));
}

static void random_graphs_pass(void) {
    tw_vocabulary_init(&vocabulary);
    for (uint64_t seed = 0; seed < RANDOM_GRAPHS; seed++) {
        tw_random_graph random;
        tw_error error;
        TW_REQUIRE(tw_random_graph_init(&random, seed));
        const tw_buffer_sizes buffers = tw_random_graph_buffers(&random);
        CU_ASSERT(tw_validate_graph(&random.graph, &vocabulary, &buffers, &error));
        CU_ASSERT(tw_graph_is_in_bounds(&random.graph, &vocabulary, &buffers));
        tw_graph_free(&random.graph);
    }
}

static void mutated_graphs_are_refused_or_in_bounds(void) {
    const uint64_t mutants = RANDOM_GRAPHS * MUTANTS_PER_GRAPH;
    uint64_t accepted = 0;
    tw_vocabulary_init(&vocabulary);
    for (uint64_t seed = 0; seed < RANDOM_GRAPHS; seed++) {
        tw_random_graph random;
        tw_graph mutant = {0};
        TW_REQUIRE(tw_random_graph_init(&random, seed) && tw_graph_copy(&mutant, &random.graph));
        const tw_buffer_sizes buffers = tw_random_graph_buffers(&random);
        for (uint64_t i = 0; i < MUTANTS_PER_GRAPH; i++) {
            tw_error error;
            memcpy(mutant.tensors, random.graph.tensors, mutant.count * sizeof(tw_tensor));
            tw_mutate_graph(&mutant, seed * MUTANTS_PER_GRAPH + i);
            if (tw_validate_graph(&mutant, &vocabulary, &buffers, &error)) {
                CU_ASSERT(tw_graph_is_in_bounds(&mutant, &vocabulary, &buffers));
                accepted++;
            }
        }
        tw_graph_free(&mutant);
        tw_graph_free(&random.graph);
    }
    // Both outcomes must be common, or the mutations test little.
    CU_ASSERT(accepted > mutants / 10 && accepted < mutants / 2);
}

TW_SUITE(TW_TEST(unknown_handle), TW_TEST(freed_buffer), TW_TEST(range_past_the_end),
         TW_TEST(shapes_that_do_not_fit_the_op), TW_TEST(unknown_type), TW_TEST(unknown_op),
         TW_TEST(unknown_parameter_or_source), TW_TEST(missing_node), TW_TEST(cycle), TW_TEST(a_cast_may_name_itself),
         TW_TEST(a_view_starts_in_a_tensor_that_is_no_view), TW_TEST(a_stride_over_4_gib),
         TW_TEST(a_tensor_with_no_rows), TW_TEST(element_counts_are_bounded), TW_TEST(rows_are_whole_blocks),
         TW_TEST(offsets_and_strides_are_aligned), TW_TEST(a_foreign_op_gets_the_generic_checks),
         TW_TEST(a_known_op_takes_a_foreign_type), TW_TEST(a_query_needs_no_buffers), TW_TEST(too_many_tensors),
         TW_TEST(a_region_lies_in_its_tensor_and_buffer), TW_TEST(random_graphs_pass),
         TW_TEST(mutated_graphs_are_refused_or_in_bounds))
