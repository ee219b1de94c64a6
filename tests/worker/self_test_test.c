#include "worker/executor/self_test.h"

#include "core/rules/validate.h"
#include "tests/suite.h"

static size_t count_cases(tw_case_set set) {
    size_t count = 0;
    tw_case next;
    for (size_t index = 0; tw_case_at(index, &next); index++) {
        count += tw_case_is_in(set, &next);
    }
    return count;
}

// The quick cases are picked by their text, so a change to the suite could lose some or add many.
static void the_quick_test_stays_quick(void) {
    CU_ASSERT(count_cases(TW_QUICK_CASES) >= 21 && count_cases(TW_QUICK_CASES) <= 25);
}

static void every_timed_case_is_compared(void) {
    CU_ASSERT(count_cases(TW_TIMED_CASES) > 0 && count_cases(TW_TIMED_CASES) <= TW_MAX_TIMED_CASES);
}

#define TIMES(...) (&(tw_test_report){.times = {__VA_ARGS__}})

static void no_single_long_case_decides_the_speed(void) {
    CU_ASSERT_DOUBLE_EQUAL(tw_speed_ratio(TIMES(1, 1, 2000), TIMES(4, 4, 1000)), 2, 1e-9);
}

static void only_our_own_gaps_count_against_us(void) {
    CU_ASSERT_DOUBLE_EQUAL(tw_speed_ratio(TIMES(1, 9), TIMES(3, 0)), 3, 1e-9);
    CU_ASSERT_EQUAL(tw_speed_ratio(TIMES(1, 0), TIMES(3, 9)), 0);
    CU_ASSERT_EQUAL(tw_speed_ratio(TIMES(1), TIMES(0)), 0);
}

// Only their validity is checked here: computing them takes a GPU.
static void full_size_cases_are_valid_and_have_places_of_their_own(void) {
    tw_vocabulary vocabulary;
    tw_vocabulary_init(&vocabulary);
    size_t count = 0;
    for (tw_case next; tw_full_size_case_at(count, &next); count++) {
        tw_parsed_graph parsed = tw_parse_case(&next);
        const tw_graph graph = tw_parsed_as_graph(&parsed);
        tw_error error;
        CU_ASSERT(tw_validate_graph(&graph, &vocabulary, NULL, &error));
    }
    CU_ASSERT(count > 0 && count + count_cases(TW_TIMED_CASES) <= TW_MAX_TIMED_CASES);
}

TW_SUITE(TW_TEST(full_size_cases_are_valid_and_have_places_of_their_own), TW_TEST(the_quick_test_stays_quick),
         TW_TEST(every_timed_case_is_compared), TW_TEST(no_single_long_case_decides_the_speed),
         TW_TEST(only_our_own_gaps_count_against_us))
