#include "proto/encoding.h"

#include "core/half.h"
#include "core/text.h"
#include "proto/digest.h"
#include "tests/core/checks.h"
#include "tests/suite.h"

#define RAW TW__ENCODING__ENCODING_RAW
#define ZSTD TW__ENCODING__ENCODING_ZSTD
#define F16 TW__ENCODING__ENCODING_F16
#define Q8_0 TW__ENCODING__ENCODING_Q8_0

#define BLOCK 32
#define BLOCKS 256
#define VALUES (BLOCK * BLOCKS)
#define SMALLEST_HALF 0x1p-24f

static float values[VALUES], restored[VALUES];
static uint8_t frame[1 + sizeof values];
static uint8_t *const encoded = frame + 1; // as on the wire, at no particular alignment
static tw_error error;

static bool decode(Tw__Encoding encoding, size_t size, size_t encoded_size) {
    tw_coder coder = {0};
    const bool decoded = tw_decode(&coder, encoding, restored, size, encoded, encoded_size, &error);
    tw_coder_free(&coder);
    return decoded;
}

static bool is_refused(Tw__Encoding encoding, size_t size, size_t encoded_size) {
    return tw_failed_with(decode(encoding, size, encoded_size), &error, TW_INVALID, "do not decode");
}

static size_t compress_values(size_t capacity) {
    tw_coder coder = {0};
    const size_t size = tw_compress(&coder, encoded, capacity, values, sizeof values);
    tw_coder_free(&coder);
    return size;
}

// Blocks run from far below the smallest half to the largest, and the first is all zeros.
static void fill_with_all_magnitudes(void) {
    uint64_t state = 1;
    for (int i = 0; i < VALUES; i++) {
        const float unit = (float)(int32_t)tw_random(&state) * 0x1p-31f;
        values[i] = i < BLOCK ? 0 : ldexpf(unit * TW_HALF_MAX, -(i / BLOCK % 48));
    }
    values[VALUES - 1] = -TW_HALF_MAX;
}

static void a_mask_shrinks_and_comes_back_exactly(void) {
    for (int i = 0; i < VALUES; i++) {
        values[i] = i % 128 > i / 128 ? -INFINITY : 0;
    }
    const size_t size = compress_values(sizeof values);
    TW_REQUIRE(size > 0 && size < sizeof values / 20);
    TW_REQUIRE(decode(ZSTD, sizeof values, size));
    CU_ASSERT_EQUAL(memcmp((uint8_t *)restored, (uint8_t *)values, sizeof values), 0);
    CU_ASSERT(is_refused(ZSTD, sizeof values, size - 1));
    CU_ASSERT(is_refused(ZSTD, sizeof values - 1, size));
}

static void compression_gives_up_when_it_gains_too_little(void) {
    fill_with_all_magnitudes();
    CU_ASSERT_EQUAL(compress_values(sizeof values / 2), 0);
}

static void f16_is_within_half_a_unit_in_the_last_place(void) {
    fill_with_all_magnitudes();
    TW_REQUIRE(tw_narrow(F16, encoded, values, sizeof values) == sizeof values / 2);
    TW_REQUIRE(decode(F16, sizeof values, sizeof values / 2));
    for (int i = 0; i < VALUES; i++) {
        CU_ASSERT(fabsf(restored[i] - values[i]) <= fmaxf(fabsf(values[i]) * 0x1p-11f, SMALLEST_HALF / 2));
    }
}

static void q8_0_is_within_half_a_step(void) {
    fill_with_all_magnitudes();
    TW_REQUIRE(tw_narrow(Q8_0, encoded, values, sizeof values) == BLOCKS * 34);
    TW_REQUIRE(decode(Q8_0, sizeof values, BLOCKS * 34));
    for (int start = 0; start < VALUES; start += BLOCK) {
        float largest = 0, worst = 0;
        for (int i = start; i < start + BLOCK; i++) {
            largest = fmaxf(largest, fabsf(values[i]));
            worst = fmaxf(worst, fabsf(restored[i] - values[i]));
        }
        // The step is rounded up to a half.
        const float step = largest / 127 * (1 + 0x1p-10f) + SMALLEST_HALF;
        CU_ASSERT(worst <= step / 2);
    }
}

static void what_a_half_cannot_hold_is_not_narrowed(void) {
    static const float UNFIT[] = {INFINITY, -INFINITY, NAN, 65505, -1e30f};
    fill_with_all_magnitudes();
    for (size_t i = 0; i < TW_COUNT(UNFIT); i++) {
        values[VALUES - 1] = UNFIT[i];
        CU_ASSERT_EQUAL(tw_narrow(F16, encoded, values, sizeof values), 0);
        CU_ASSERT_EQUAL(tw_narrow(Q8_0, encoded, values, sizeof values), 0);
    }
    CU_ASSERT_EQUAL(tw_narrow(F16, encoded, values, (BLOCK + 1) * sizeof(float)), 0);
    CU_ASSERT_EQUAL(tw_narrow(ZSTD, encoded, values, BLOCK * sizeof(float)), 0);
}

static void sizes_must_match(void) {
    static const struct {
        Tw__Encoding encoding;
        size_t encoded_size; // of 128 bytes
    } CASES[] = {{RAW, 128}, {F16, 64}, {Q8_0, 34}};
    for (size_t i = 0; i < TW_COUNT(CASES); i++) {
        CU_ASSERT(decode(CASES[i].encoding, 128, CASES[i].encoded_size));
        CU_ASSERT(is_refused(CASES[i].encoding, 128, CASES[i].encoded_size - 1));
        CU_ASSERT(is_refused(CASES[i].encoding, 128, CASES[i].encoded_size + 1));
        CU_ASSERT(is_refused(CASES[i].encoding, 132, CASES[i].encoded_size));
    }
    CU_ASSERT(is_refused((Tw__Encoding)99, 128, 128));
}

static void a_digest_is_sha_256(void) {
    tw_digest digest;
    char hex[2 * TW_DIGEST_BYTES + 1];
    TW_REQUIRE(tw_digest_compute(&digest, "abc", 3, &error));
    tw_hex_encode(hex, digest.bytes, TW_DIGEST_BYTES);
    CU_ASSERT_STRING_EQUAL(hex, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    CU_ASSERT_TRUE(tw_digest_matches(&digest, "abc", 3));
    CU_ASSERT_FALSE(tw_digest_matches(&digest, "abd", 3));
}

TW_SUITE(TW_TEST(a_mask_shrinks_and_comes_back_exactly), TW_TEST(compression_gives_up_when_it_gains_too_little),
         TW_TEST(f16_is_within_half_a_unit_in_the_last_place), TW_TEST(q8_0_is_within_half_a_step),
         TW_TEST(what_a_half_cannot_hold_is_not_narrowed), TW_TEST(sizes_must_match), TW_TEST(a_digest_is_sha_256))
