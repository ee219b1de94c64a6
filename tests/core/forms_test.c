#include "core/forms.h"

#include <stdio.h>
#include <string.h>

#include "core/graph_notation.h"
#include "core/rules/validate.h"
#include "tests/suite.h"

#define ATTENTION "8,2,3 < 8,3,2 f16:8,9 f16:8,9 "
#define EXPERTS "3,2 < 8,3,4 8 i32:2"

static const struct {
    const char *op, *node;
    uint32_t forms;
} NODES[] = {
    {"NONE", "4", 0},
    {"ARANGE", "4 | 1. 8. 2.", 0},
    {"FLASH_ATTN_EXT", ATTENTION "f16:9,3 2 | 1. 0. 0. 10 9", 0},
    {"FLASH_ATTN_EXT", ATTENTION "f16:5,3 - i32:5", TW_FORM_KV_ROWS},
    {"FLASH_ATTN_EXT", ATTENTION "| 1. 0. 0. 15", TW_FORM_PRECISIONS},
    {"FLASH_ATTN_EXT", ATTENTION "f16:5,3 - i32:5 | 1. 0. 0. 20", TW_FORM_KV_ROWS | TW_FORM_PRECISIONS},
    {"MUL_MAT", "8,5 < 8,8 8,5 | 10 1", 0},
    {"MUL_MAT", "3,5 < 8,3 8,5 | 15", TW_FORM_PRECISIONS},
    {"MUL_MAT", "3,5 < 8,3 8,5 | 0 0 0 10", TW_FORM_PRECISIONS},
    {"MUL_MAT_ID", EXPERTS, 0},
    {"MUL_MAT_ID", EXPERTS " | 0 0 0 30", TW_FORM_PRECISIONS},
    {"ROPE", "8,2,3 < 8,2,3 i32:3 | 0 8 2 0 256", 0},
    {"ROPE", "8,2,3 < 8,2,3 i32:3 | 0 8 2 1", TW_FORM_EXACT_YARN},
    {"ROPE_BACK", "8,2,3 < 8,2,3 i32:3 | 0 8 2 1", TW_FORM_EXACT_YARN},
    {"SCALE", "4,3 < 4,3", 0},
    {"SCALE", "4 < 4/4,64", 0},
    {"SCALE", "4,3 < 4,3/4,32", TW_FORM_STRIDED_SCALE},
    {"SCALE", "4,3/4,32 < 4,3", TW_FORM_STRIDED_SCALE},
    {"DSV4_HC_POST", "8,4,5 < 8,5 8,4,5 4,5 4,4,5", 0},
    {"DSV4_HC_POST", "8,4,5 < 8,5 8,4,5 4,5", TW_FORM_NO_COMB},
    {"SET_ROWS", "bf16:4,9 < 4,3 i64:3", 0},
    {"SET_ROWS", "4,9 < bf16:4,3 i64:3", TW_FORM_SET_BF16_ROWS},
    {"TRI", "3,3 < 3,3", 0},
    {"TRI", "f16:3,3 < f16:3,3", TW_FORM_HALF_TRI},
    {"TRI", "bf16:3,3 < bf16:3,3", TW_FORM_HALF_TRI},
};

static void a_node_shows_its_forms(void) {
    tw_vocabulary vocabulary;
    tw_vocabulary_init(&vocabulary);
    uint32_t shown = 0;
    for (size_t i = 0; i < TW_COUNT(NODES); i++) {
        tw_parsed_graph parsed = tw_notation_parse(&vocabulary, NODES[i].op, NODES[i].node);
        const tw_tensor *node = tw_parsed_result(&parsed);
        CU_ASSERT_EQUAL(tw_node_forms((tw_op)node->op, node, parsed.tensors, &vocabulary), NODES[i].forms);
        shown |= NODES[i].forms;
    }
    CU_ASSERT_EQUAL(shown, TW_ALL_FORMS & ~(uint32_t)TW_FORM_SKIPPED_IDS);
}

static void a_device_refuses_just_the_forms_that_it_lacks(void) {
    tw_vocabulary vocabulary;
    tw_vocabulary_init(&vocabulary);
    for (uint32_t lacking = 1; lacking <= TW_ALL_FORMS; lacking *= 2) {
        vocabulary.forms = TW_ALL_FORMS & ~lacking;
        for (size_t i = 0; i < TW_COUNT(NODES); i++) {
            tw_parsed_graph parsed = tw_notation_parse(&vocabulary, NODES[i].op, NODES[i].node);
            const tw_graph graph = tw_parsed_as_graph(&parsed);
            tw_error error;
            const bool is_valid = tw_validate_graph(&graph, &vocabulary, NULL, &error);
            CU_ASSERT_EQUAL(is_valid, !(NODES[i].forms & lacking));
            CU_ASSERT(is_valid || (error.code == TW_UNSUPPORTED && strstr(error.message, NODES[i].op) &&
                                   strstr(error.message, tw_form_text(lacking))));
        }
    }
}

static void each_form_has_a_text_of_its_own(void) {
    for (uint32_t form = 1; form <= TW_ALL_FORMS; form *= 2) {
        for (uint32_t earlier = 1; earlier < form; earlier *= 2) {
            CU_ASSERT_STRING_NOT_EQUAL(tw_form_text(form), tw_form_text(earlier));
            CU_ASSERT_STRING_EQUAL(tw_form_text(form | earlier), tw_form_text(earlier));
        }
    }
}

// The parameters that an op has a use for, as bits.
static uint32_t known_params(tw_op op, uint32_t param_count) {
    uint32_t known = 0;
    for (int param = 0; param < TW_MAX_PARAMS; param++) {
        int32_t params[TW_MAX_PARAMS] = {0};
        params[param] = 1;
        const int found = tw_find_unknown_param(op, &(tw_op_info){.params = param_count}, params);
        CU_ASSERT(found == -1 || found == param);
        known |= (uint32_t)(found < 0) << param;
    }
    return known;
}

static void parameters_without_a_meaning_are_found(void) {
    CU_ASSERT_EQUAL(known_params(TW_OP_ADD, 0), 0);
    CU_ASSERT_EQUAL(known_params(TW_OP_MUL_MAT, 4), 0xb);
    CU_ASSERT_EQUAL(known_params(TW_OP_MUL_MAT_ID, 4), 0xb);
    CU_ASSERT_EQUAL(known_params(TW_OP_MUL_MAT, 2), 0x3);
    CU_ASSERT_EQUAL(known_params(TW_OP_ROPE, 16), 0xfffe);
    CU_ASSERT_EQUAL(known_params(TW_OP_ROPE_BACK, 15), 0x7ffe);
    CU_ASSERT_EQUAL(known_params(TW_OP_SWIGLU_CLAMP, 4), 0xb);
    CU_ASSERT_EQUAL(known_params(TW_OP_FLASH_ATTN_EXT, 5), 0x1f);
    CU_ASSERT_EQUAL(known_params(TW_KNOWN_OPS, TW_MAX_PARAMS), 0xffff);
}

static void simplifying_never_coarsens_a_node(void) {
    static const struct {
        tw_op op;
        const char *weights;
        uint32_t param_count, forms;
        int32_t before[TW_MAX_PARAMS], after[TW_MAX_PARAMS];
    } CASES[] = {
        // A device that has the forms gets the node as it is.
        {TW_OP_MUL_MAT, "q4_0", 4, TW_FORM_PRECISIONS, {15, 1, 0, 30}, {15, 1, 0, 30}},
        {TW_OP_FLASH_ATTN_EXT, "f32", 5, TW_FORM_PRECISIONS, {1, 2, 3, 15, 256}, {1, 2, 3, 15, 256}},
        // Hints go where they are not known.
        {TW_OP_MUL_MAT, "f32", 1, 0, {10, 1}, {10}},
        {TW_OP_MUL_MAT, "f32", 2, 0, {10, 1}, {10, 1}},
        {TW_OP_FLASH_ATTN_EXT, "f32", 4, 0, {1, 2, 3, 10, 256}, {1, 2, 3, 10}},
        // The precision of sums becomes one that older devices know.
        {TW_OP_MUL_MAT, "f16", 2, 0, {15}, {10}},
        {TW_OP_MUL_MAT_ID, "f16", 2, 0, {20}, {0}},
        {TW_OP_FLASH_ATTN_EXT, "f32", 4, 0, {1, 2, 3, 15}, {1, 2, 3, 10}},
        // That of inputs goes only if they keep it anyway.
        {TW_OP_MUL_MAT, "q4_0", 2, 0, {0, 0, 0, 30}, {0}},
        {TW_OP_MUL_MAT, "nvfp4", 2, 0, {0, 0, 0, 40}, {0}},
        {TW_OP_MUL_MAT, "nvfp4", 2, 0, {0, 0, 0, 30}, {0, 0, 0, 30}},
        {TW_OP_MUL_MAT_ID, "mxfp4", 2, 0, {0, 0, 0, 30}, {0, 0, 0, 30}},
        {TW_OP_MUL_MAT_ID, "q4_0", 2, 0, {0, 0, 0, 10}, {0, 0, 0, 10}},
        {TW_OP_MUL_MAT, "q4_0", 2, 0, {0, 0, 0, 20}, {0, 0, 0, 20}},
        // Other ops have no parameters to spare.
        {TW_OP_ROPE, "f32", 3, 0, {0, 8, 2, 1, 15}, {0, 8, 2, 1, 15}},
    };
    for (size_t i = 0; i < TW_COUNT(CASES); i++) {
        int32_t params[TW_MAX_PARAMS];
        memcpy(params, CASES[i].before, sizeof params);
        tw_simplify_params(CASES[i].op, params, CASES[i].weights, CASES[i].param_count, CASES[i].forms);
        if (memcmp(params, CASES[i].after, sizeof params) != 0) {
            printf("\n    case %zu ", i);
            CU_FAIL("other words were expected");
        }
    }
}

TW_SUITE(TW_TEST(a_node_shows_its_forms), TW_TEST(a_device_refuses_just_the_forms_that_it_lacks),
         TW_TEST(each_form_has_a_text_of_its_own), TW_TEST(parameters_without_a_meaning_are_found),
         TW_TEST(simplifying_never_coarsens_a_node))
