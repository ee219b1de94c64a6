#include "worker/executor/renumbering.h"

#include "core/forms.h"
#include "core/graph_notation.h"
#include "core/parameters.h"
#include "tests/core/checks.h"
#include "tests/core/random_graph.h"
#include "tests/suite.h"

static tw_vocabulary own;
static uint32_t ops[TW_MAX_OPS + 1], types[TW_MAX_TYPES];
static tw_error error;

// The client's lists are the device's, each turned round by `shift` places.
static Tw__Renumber shifted_by(uint32_t shift) {
    tw_vocabulary_init(&own);
    for (uint32_t op = 0; op < own.op_count; op++) {
        ops[(op + shift) % own.op_count] = 1 + op;
    }
    for (uint32_t type = 0; type < own.type_count; type++) {
        types[(type + shift) % own.type_count] = 1 + type;
    }
    return (Tw__Renumber){PROTOBUF_C_MESSAGE_INIT(&tw__renumber__descriptor), .n_ops = own.op_count, .ops = ops,
                          .n_types = own.type_count, .types = types};
}

static bool renumber(const Tw__Renumber *message, tw_graph graph) {
    tw_renumbering *renumbering = tw_renumbering_new(message, &own, &error);
    const bool done = renumbering && tw_renumber_graph(renumbering, &graph, &error);
    free(renumbering);
    return done;
}

static void any_graph_comes_back_from_any_numbering(void) {
    for (uint32_t seed = 0; seed < 300; seed++) {
        const Tw__Renumber message = shifted_by(seed);
        tw_random_graph random;
        tw_graph sent = {0};
        TW_REQUIRE(tw_random_graph_init(&random, seed) && tw_graph_copy(&sent, &random.graph));
        for (size_t i = 0; i < sent.count; i++) {
            sent.tensors[i].op = (sent.tensors[i].op + seed) % own.op_count;
            sent.tensors[i].type = (sent.tensors[i].type + seed) % own.type_count;
        }
        CU_ASSERT(renumber(&message, sent));
        CU_ASSERT_EQUAL(memcmp(sent.tensors, random.graph.tensors, sent.count * sizeof(tw_tensor)), 0);
        tw_graph_free(&sent);
        tw_graph_free(&random.graph);
    }
}

static void a_node_is_restated_for_an_older_device(void) {
    const Tw__Renumber message = shifted_by(0);
    own.forms = 0;
    own.ops[TW_OP_MUL_MAT].params = 1;
    tw_parsed_graph parsed = tw_notation_parse(&own, "MUL_MAT", "3,5 < 32,3 32,5 | 0 1");
    tw_parsed_result(&parsed)->params[TW_MATMUL_PRECISION] = TW_PRECISION_BF16;
    const tw_graph graph = tw_parsed_as_graph(&parsed);
    CU_ASSERT(renumber(&message, graph) && tw_validate_graph(&graph, &own, NULL, &error));
    CU_ASSERT_EQUAL(tw_parsed_result(&parsed)->params[TW_MATMUL_PRECISION], TW_PRECISION_F32);
}

static bool fails_with(const Tw__Renumber *message, tw_code code, const char *reason) {
    tw_parsed_graph parsed = tw_notation_parse(&own, "SQR", "f16:4 < f16:4");
    return tw_failed_with(renumber(message, tw_parsed_as_graph(&parsed)), &error, code, reason);
}

static void what_is_lacking_or_out_of_range_is_named(void) {
    Tw__Renumber message = shifted_by(0);
    ops[TW_OP_SQR] = ops[TW_OP_SQR - 1] = 0;
    message.lacking_ops = (char *[]){"OTHER", "SQR\n"};
    message.n_lacking_ops = 2;
    CU_ASSERT(fails_with(&message, TW_UNSUPPORTED, "lacks its op SQR\\x0a"));
    types[TW_TYPE_F16] = 0;
    CU_ASSERT(fails_with(&message, TW_UNSUPPORTED, "lacks its type 1"));
    message.n_types = 1;
    CU_ASSERT(fails_with(&message, TW_UNSUPPORTED, "unknown type 1"));
    types[0] = own.type_count + 1;
    CU_ASSERT(fails_with(&message, TW_INVALID, "not in the device's list"));
    message.n_ops = TW_MAX_OPS + 1;
    CU_ASSERT(fails_with(&message, TW_EXHAUSTED, "the limit of 512"));
}

TW_SUITE(TW_TEST(any_graph_comes_back_from_any_numbering), TW_TEST(a_node_is_restated_for_an_older_device),
         TW_TEST(what_is_lacking_or_out_of_range_is_named))
