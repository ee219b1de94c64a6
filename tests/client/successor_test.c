#include "client/session/successor.h"

#include "core/forms.h"
#include "core/graph_notation.h"
#include "core/text.h"
#include "tests/core/checks.h"
#include "tests/suite.h"

static tw_remote_info earlier, successor;
static tw_error error;

// Two devices that are alike, and a program that has used nothing yet.
static void start(void) {
    tw_demands_release(earlier.demands);
    earlier =
        (tw_remote_info){.name = "CUDA0", .ggml = "1.0", .alignment = 256, .exact_sizes = true, .renumbers = true};
    tw_vocabulary_init(&earlier.vocabulary);
    earlier.vocabulary.ops[earlier.vocabulary.op_count++] = (tw_op_info){.name = "NOVEL", .revision = 1};
    successor = earlier;
    earlier.demands = tw_demands_new();
}

static void use(const char *op, const char *node) {
    tw_parsed_graph parsed = tw_notation_parse(&earlier.vocabulary, op, node);
    const tw_graph graph = tw_parsed_as_graph(&parsed);
    tw_demands_add_graph(earlier.demands, &earlier.vocabulary, &graph);
}

static bool fits(void) {
    return tw_check_successor(&earlier, &successor, &error);
}

static bool is_refused(const char *reason) {
    return tw_failed_with(fits(), &error, TW_UNSUPPORTED, reason);
}

static void only_what_has_been_used_is_demanded(void) {
    start();
    CU_ASSERT(fits() && !tw_must_renumber(&earlier, &successor));
    successor.vocabulary.ops[TW_OP_SQR].revision = 2;
    successor.vocabulary.types[TW_TYPE_BF16].block_elements = 0;
    use("ADD", "4 < 4 4");
    CU_ASSERT(fits() && tw_must_renumber(&earlier, &successor));
    use("SQR", "4 < 4");
    CU_ASSERT(is_refused("lacks SQR"));
    tw_demands_add_type(earlier.demands, TW_TYPE_BF16);
    CU_ASSERT(is_refused("lacks the type bf16"));

    start();
    successor.vocabulary.types[TW_TYPE_I8].block_elements = 0;
    CU_ASSERT(is_refused("lacks the type i8"));
}

static void a_worker_that_cannot_renumber_needs_everything(void) {
    start();
    successor.renumbers = false;
    CU_ASSERT(fits());
    successor.vocabulary.ops[TW_OP_SQR].revision = 0;
    CU_ASSERT(is_refused("lacks SQR"));
}

static void forms_and_parameters_are_demanded_but_hints_are_not(void) {
    start();
    successor.vocabulary.forms = TW_FORM_SKIPPED_IDS;
    successor.vocabulary.ops[TW_OP_MUL_MAT].params = successor.vocabulary.ops[TW_OP_SCALE].params = 1;
    use("MUL_MAT", "3,5 < 32,3 32,5 | 0 1");
    use("SCALE", "4 < 4 | 2.0");
    CU_ASSERT(fits());
    use("SCALE", "4 < 4 | 2.0 1.0");
    CU_ASSERT(is_refused("lacks parameter 1 of SCALE"));
    use("SCALE", "4,2 < 4,2/4,32 | 2.0");
    CU_ASSERT(is_refused("lacks SCALE over strided rows"));
}

static void a_foreign_op_needs_the_same_ggml(void) {
    start();
    use("NOVEL", "4 < 4");
    CU_ASSERT(fits());
    tw_format(successor.ggml, sizeof successor.ggml, "1.1");
    CU_ASSERT(is_refused("lacks NOVEL"));
}

static void lists_are_matched_by_name_and_lacks_are_withdrawn(void) {
    static tw_renumber_message storage;
    start();
    successor.vocabulary.ops[TW_OP_ADD] = earlier.vocabulary.ops[TW_OP_SQR];
    successor.vocabulary.ops[TW_OP_SQR] = (tw_op_info){0};
    successor.vocabulary.types[TW_TYPE_Q4_0].block_bytes++;
    tw_renumber_to_message(&storage, &earlier, &successor);
    const Tw__Renumber *message = &storage.message;
    CU_ASSERT(message->ops[TW_OP_SQR] == 1 + TW_OP_ADD && !message->ops[TW_OP_ADD] && !message->types[TW_TYPE_Q4_0]);
    TW_REQUIRE(message->n_lacking_ops == 1 && message->n_lacking_types == 1);
    CU_ASSERT_STRING_EQUAL(message->lacking_ops[0], "ADD");

    tw_withdraw_lacks(&earlier, &successor);
    CU_ASSERT(tw_demands_allow_op(earlier.demands, TW_OP_SQR) && !tw_demands_allow_op(earlier.demands, TW_OP_ADD));
    CU_ASSERT_FALSE(tw_demands_allow_type(earlier.demands, TW_TYPE_Q4_0));
    tw_withdraw_lacks(&earlier, &earlier);
    CU_ASSERT(tw_demands_allow_op(earlier.demands, TW_OP_ADD) && tw_demands_allow_type(earlier.demands, TW_TYPE_Q4_0));
}

static void a_layout_that_could_give_other_bytes_is_refused(void) {
    start();
    successor.alignment = 512;
    CU_ASSERT(is_refused("a stricter alignment"));

    start();
    successor.exact_sizes = false;
    CU_ASSERT(is_refused("it may pad them"));
    earlier.exact_sizes = false;
    tw_format(successor.name, sizeof successor.name, "CUDA12");
    CU_ASSERT(fits());
    tw_format(successor.name, sizeof successor.name, "ROCm0");
    CU_ASSERT(is_refused("it may pad them"));

    start();
    successor.opaque_weights = true;
    CU_ASSERT(is_refused("it rearranges weights"));
    earlier.opaque_weights = true;
    successor.opaque_weights = false;
    CU_ASSERT(fits());
    use("CPY", "q8_0:32 < 32 q8_0:32");
    CU_ASSERT(is_refused("may have rearranged"));
}

TW_SUITE(TW_TEST(only_what_has_been_used_is_demanded), TW_TEST(a_worker_that_cannot_renumber_needs_everything),
         TW_TEST(forms_and_parameters_are_demanded_but_hints_are_not), TW_TEST(a_foreign_op_needs_the_same_ggml),
         TW_TEST(lists_are_matched_by_name_and_lacks_are_withdrawn),
         TW_TEST(a_layout_that_could_give_other_bytes_is_refused))
