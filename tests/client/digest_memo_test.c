#include "client/weights/digest_memo.h"

#include <unistd.h>

#include "core/clock.h"
#include "tests/core/scratch.h"
#include "tests/suite.h"

#define CHUNKS 10
#define RECORD_BYTES 80
#define MEMO_FILE "digests-v1/1-2a"

// A memo only ever sees a file's status, so no model is needed.
static const struct stat MODEL = {
    .st_dev = 1, .st_ino = 0x2a, .st_size = CHUNKS * TW_MIB, .st_mtim = {1000, 1}, .st_ctim = {1000, 1}};

static tw_chunk_place place_of(int chunk) {
    return (tw_chunk_place){.row_size = CHUNKS * TW_MIB, .at = (uint64_t)chunk * TW_MIB, .size = TW_MIB};
}

static tw_digest digest_of(int chunk) {
    tw_digest digest;
    memset(&digest, chunk + 1, sizeof digest);
    return digest;
}

// Acts as one load of the model, which notes what it had to hash. Returns how many digests it recalled instead.
static int load_with(const char *folder, const struct stat *model) {
    tw_digest_memo memo;
    int recalled = 0;
    tw_digest_memo_open(&memo, folder, model);
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        const tw_chunk_place place = place_of(chunk);
        const tw_digest right = digest_of(chunk);
        tw_digest digest;
        if (tw_digest_memo_get(&memo, &place, &digest)) {
            CU_ASSERT_EQUAL(memcmp(&digest, &right, sizeof right), 0);
            recalled++;
        } else {
            tw_digest_memo_put(&memo, &place, &right);
        }
    }
    tw_digest_memo_close(&memo);
    return recalled;
}

static int load(const struct stat *model) {
    return load_with(tw_scratch("").text, model);
}

static void start_warm(void) {
    tw_scratch_clear();
    CU_ASSERT_EQUAL(load(&MODEL), 0);
}

static void a_second_load_recalls_every_digest_and_no_other(void) {
    start_warm();
    CU_ASSERT_EQUAL(load(&MODEL), CHUNKS);

    tw_digest_memo memo;
    tw_digest digest;
    tw_chunk_place shorter = place_of(0);
    shorter.size--;
    tw_digest_memo_open(&memo, tw_scratch("").text, &MODEL);
    CU_ASSERT_FALSE(tw_digest_memo_get(&memo, &shorter, &digest));
    tw_digest_memo_close(&memo);
}

static void a_changed_file_is_hashed_again(void) {
    struct stat changed[] = {MODEL, MODEL, MODEL, MODEL};
    changed[0].st_size++;
    changed[1].st_mtim.tv_nsec++;
    changed[2].st_ctim.tv_nsec++; // rewritten, with its old modification time put back
    changed[3].st_ino++;
    for (size_t i = 0; i < TW_COUNT(changed); i++) {
        start_warm();
        CU_ASSERT_EQUAL(load(&changed[i]), 0);
        CU_ASSERT_EQUAL(load(&changed[i]), CHUNKS);
    }
}

static void damage_costs_the_records_from_there_on_once(void) {
    for (uint64_t byte = 0; byte < RECORD_BYTES; byte++) {
        start_warm();
        tw_scratch_flip(MEMO_FILE, 3 * RECORD_BYTES + byte);
        CU_ASSERT_EQUAL(load(&MODEL), 3);
        CU_ASSERT_EQUAL(load(&MODEL), CHUNKS);
    }
}

static void half_a_record_is_cut_off(void) {
    start_warm();
    TW_REQUIRE(truncate(tw_scratch(MEMO_FILE).text, CHUNKS * RECORD_BYTES - 1) == 0);
    CU_ASSERT_EQUAL(load(&MODEL), CHUNKS - 1);
    CU_ASSERT_EQUAL(load(&MODEL), CHUNKS);
}

static void a_file_too_fresh_to_trust_is_not_remembered(void) {
    struct stat fresh = MODEL;
    // Ahead of the clock, so that it is still fresh however slowly the test runs.
    fresh.st_ctim = tw_timespec(tw_read_clock(CLOCK_REALTIME) + 60 * TW_SECOND);
    tw_scratch_clear();
    CU_ASSERT_EQUAL(load(&fresh), 0);
    CU_ASSERT_EQUAL(load(&fresh), 0);
    CU_ASSERT_EQUAL(tw_scratch_count(""), 0);
}

static void without_a_folder_nothing_is_remembered(void) {
    tw_scratch_write_text("file", "");
    for (int run = 0; run < 2; run++) {
        CU_ASSERT_EQUAL(load_with(NULL, &MODEL), 0);
        CU_ASSERT_EQUAL(load_with(tw_scratch("file/folder").text, &MODEL), 0);
    }
}

TW_SUITE(TW_TEST(a_second_load_recalls_every_digest_and_no_other), TW_TEST(a_changed_file_is_hashed_again),
         TW_TEST(damage_costs_the_records_from_there_on_once), TW_TEST(half_a_record_is_cut_off),
         TW_TEST(a_file_too_fresh_to_trust_is_not_remembered), TW_TEST(without_a_folder_nothing_is_remembered))
