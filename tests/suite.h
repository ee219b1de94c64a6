// Turns a list of test functions into a CUnit program: `TW_SUITE(TW_TEST(first), TW_TEST(second))`.
#pragma once

#include <CUnit/Basic.h>
#include <stdlib.h>

#include "core/random.h"

#define TW_TEST(function)                                                                                              \
    { #function, function }

#define TW_SUITE(...)                                                                                                  \
    int main(void) {                                                                                                   \
        static const CU_TestInfo tests[] = {__VA_ARGS__};                                                              \
        return tw_run_suite(__FILE__, tests, TW_COUNT(tests));                                                         \
    }

// Like CU_ASSERT_FATAL, in a form that compilers and analysers can see ends the test.
#define TW_REQUIRE(condition)                                                                                          \
    do {                                                                                                               \
        const bool holds = (condition);                                                                                \
        CU_assertImplementation(holds, __LINE__, #condition, __FILE__, "", CU_TRUE);                                   \
        if (!holds) {                                                                                                  \
            abort();                                                                                                   \
        }                                                                                                              \
    } while (0)

static inline int tw_run_suite(const char *name, const CU_TestInfo *tests, size_t count) {
    CU_pSuite suite = CU_initialize_registry() == CUE_SUCCESS ? CU_add_suite(name, NULL, NULL) : NULL;
    for (size_t i = 0; suite && i < count; i++) {
        CU_add_test(suite, tests[i].pName, tests[i].pTestFunc);
    }
    CU_basic_set_mode(CU_BRM_VERBOSE);
    const bool passed = suite && CU_basic_run_tests() == CUE_SUCCESS && CU_get_number_of_failures() == 0;
    CU_cleanup_registry();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
