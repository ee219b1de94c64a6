#include "core/checksum.h"

#include "tests/suite.h"

#define BYTES 75 // two rounds of the four sums, and a tail that is no whole word

static void flip(uint8_t *bytes, size_t bit) {
    bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
}

static void any_one_or_two_flipped_bits_and_any_other_length_show(void) {
    uint8_t bytes[BYTES] = {0};
    const uint64_t original = tw_checksum(bytes, BYTES);
    size_t unnoticed = 0;
    for (size_t first = 0; first < 8 * sizeof bytes; first++) {
        flip(bytes, first);
        unnoticed += tw_checksum(bytes, BYTES) == original;
        for (size_t second = 0; second < first; second++) {
            flip(bytes, second);
            unnoticed += tw_checksum(bytes, BYTES) == original;
            flip(bytes, second);
        }
        flip(bytes, first);
        unnoticed += tw_checksum(bytes, first / 8) == original;
    }
    CU_ASSERT_EQUAL(unnoticed, 0);
}

TW_SUITE(TW_TEST(any_one_or_two_flipped_bits_and_any_other_length_show))
