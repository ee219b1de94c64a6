#include "core/half.h"

#include <float.h>

#include "tests/suite.h"

#define SIGN 0x8000
#define HALF_INFINITY 0x7c00

// Straight from the standard. Infinity comes out as 65536, which is where rounding puts it.
static float magnitude_of(uint16_t half) {
    const int exponent = half >> 10 & 31;
    const int fraction = half & 1023;
    return exponent ? ldexpf((float)(1024 + fraction), exponent - 25) : ldexpf((float)fraction, -24);
}

static void every_half_has_its_value_and_survives_the_round_trip(void) {
    size_t wrong = 0;
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        const uint16_t half = (uint16_t)bits;
        const float value = tw_half_to_float(half);
        if ((half & ~SIGN) > HALF_INFINITY) {
            wrong += !isnan(value) || (tw_float_to_half(value) & ~SIGN) <= HALF_INFINITY;
        } else {
            wrong += fabsf(value) != ((half & ~SIGN) == HALF_INFINITY ? INFINITY : magnitude_of(half));
            wrong += !signbit(value) != !(half & SIGN) || tw_float_to_half(value) != half;
        }
    }
    CU_ASSERT_EQUAL(wrong, 0);
}

static bool rounds_to(float value, int half) {
    return tw_float_to_half(value) == half && tw_float_to_half(-value) == (half | SIGN);
}

static void rounding_is_to_nearest_with_ties_to_even(void) {
    size_t wrong = 0;
    for (uint16_t below = 0; below < HALF_INFINITY; below++) {
        const uint16_t above = (uint16_t)(below + 1);
        const float tie = (magnitude_of(below) + magnitude_of(above)) / 2;
        wrong += !rounds_to(nextafterf(tie, 0), below) || !rounds_to(nextafterf(tie, INFINITY), above) ||
                 !rounds_to(tie, below % 2 ? above : below);
    }
    CU_ASSERT_EQUAL(wrong, 0);
}

static void floats_out_of_range(void) {
    CU_ASSERT(rounds_to(TW_HALF_MAX, HALF_INFINITY - 1));
    CU_ASSERT(rounds_to(65536, HALF_INFINITY));
    CU_ASSERT(rounds_to(FLT_MAX, HALF_INFINITY));
    CU_ASSERT(rounds_to(FLT_MIN, 0));
    CU_ASSERT(rounds_to(FLT_TRUE_MIN, 0));
}

TW_SUITE(TW_TEST(every_half_has_its_value_and_survives_the_round_trip),
         TW_TEST(rounding_is_to_nearest_with_ties_to_even), TW_TEST(floats_out_of_range))
