#include "worker/executor/cache.h"

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/text.h"
#include "tests/core/checks.h"
#include "tests/core/children.h"
#include "tests/core/scratch.h"
#include "tests/suite.h"

#define CHUNK_BYTES 8192
#define CAPACITY 20 // in chunks
#define FOLDER "cache/weights-v1"
#define WORKERS 4

typedef struct {
    uint64_t words[CHUNK_BYTES / sizeof(uint64_t)];
    tw_digest digest;
} chunk;

static tw_cache cache;

static chunk chunk_of(int number) {
    chunk made;
    tw_error error;
    uint64_t state = (uint64_t)number << 32;
    for (size_t i = 0; i < TW_COUNT(made.words); i++) {
        made.words[i] = tw_random(&state);
    }
    TW_INSIST(tw_digest_compute(&made.digest, made.words, CHUNK_BYTES, &error));
    return made;
}

static tw_path entry_of(int number) {
    tw_path name;
    char hex[2 * TW_DIGEST_BYTES + 1];
    tw_hex_encode(hex, chunk_of(number).digest.bytes, TW_DIGEST_BYTES);
    tw_format(name.text, sizeof name.text, FOLDER "/%.1s/%s", hex, hex);
    return name;
}

static void open_cache(int capacity) {
    tw_cache_open(&cache, tw_scratch("cache").text, (uint64_t)capacity * CHUNK_BYTES);
}

// Acts as one client's load of the chunks from `first` on, and returns how many of them the cache had.
static int load(int first, int count) {
    int hits = 0;
    open_cache(CAPACITY);
    for (int number = first; number < first + count; number++) {
        const chunk wanted = chunk_of(number);
        uint8_t fetched[CHUNK_BYTES];
        if (tw_cache_fetch(&cache, &wanted.digest, fetched, CHUNK_BYTES)) {
            TW_INSIST(memcmp(fetched, wanted.words, CHUNK_BYTES) == 0);
            hits++;
        } else {
            tw_cache_store(&cache, &wanted.digest, wanted.words, CHUNK_BYTES);
        }
    }
    return hits;
}

// Does not count as a use.
static int count_kept(int first, int count) {
    int kept = 0;
    for (int number = first; number < first + count; number++) {
        kept += access(tw_scratch(entry_of(number).text).text, F_OK) == 0;
    }
    return kept;
}

static size_t count_entries(void) {
    return tw_scratch_count(FOLDER) - tw_scratch_count(FOLDER "/usage");
}

static bool usage_is(size_t chunks) {
    char text[64];
    uint64_t usage;
    return tw_read_text(tw_scratch(FOLDER "/usage").text, text, sizeof text) == 20 &&
           tw_parse_number(text, UINT64_MAX, &usage) && usage == chunks * CHUNK_BYTES;
}

static void a_second_load_finds_everything(void) {
    tw_scratch_clear();
    CU_ASSERT_EQUAL(load(0, CAPACITY), 0);
    CU_ASSERT_EQUAL(load(0, CAPACITY), CAPACITY);
    CU_ASSERT(count_entries() == CAPACITY && usage_is(CAPACITY));
}

static void the_least_recently_used_go_first(void) {
    tw_scratch_clear();
    load(0, CAPACITY);
    load(0, 5);
    load(100, 3);
    // The first new chunk evicts three: its own room, and a tenth of the cache.
    CU_ASSERT_EQUAL(count_kept(5, 3), 0);
    CU_ASSERT_EQUAL(count_kept(0, 5) + count_kept(8, CAPACITY - 8) + count_kept(100, 3), CAPACITY);
}

static void a_smaller_limit_applies_at_once(void) {
    tw_scratch_clear();
    load(0, CAPACITY);
    open_cache(10);
    CU_ASSERT(count_kept(CAPACITY - 9, 9) == 9 && count_entries() == 9 && usage_is(9));
}

static void a_model_larger_than_the_cache_keeps_its_first_part(void) {
    tw_scratch_clear();
    load(100, CAPACITY);
    CU_ASSERT_EQUAL(load(0, 2 * CAPACITY), 0);
    CU_ASSERT_EQUAL(load(0, 2 * CAPACITY), CAPACITY);
    CU_ASSERT_EQUAL(load(0, 2 * CAPACITY), CAPACITY);
    CU_ASSERT(count_kept(0, CAPACITY) == CAPACITY && count_entries() == CAPACITY);
}

static bool cycle_through_models(int worker) {
    for (int round = 0; round < 6; round++) {
        load(100 * ((worker + round) % 3), CAPACITY / 2);
    }
    return true;
}

static void workers_that_share_a_folder_share_its_cap(void) {
    tw_scratch_clear();
    CU_ASSERT_EQUAL(tw_run_children(WORKERS, cycle_through_models), WORKERS);
    CU_ASSERT(count_entries() >= CAPACITY / 2 && count_entries() <= CAPACITY);
}

static void a_garbled_usage_file_is_recounted(void) {
    static const char *const TEXTS[] = {"", "12", "not a number at all!", "99999999999999999999"};
    for (size_t i = 0; i < TW_COUNT(TEXTS); i++) {
        tw_scratch_clear();
        load(0, 5);
        tw_scratch_write_text(FOLDER "/usage", TEXTS[i]);
        CU_ASSERT(load(0, 6) == 5 && usage_is(6));
    }
}

static void files_of_others_are_left_alone(void) {
    tw_scratch_clear();
    tw_scratch_write_text(FOLDER "/a/notes.txt", "mine");
    load(0, CAPACITY);
    open_cache(0);
    CU_ASSERT(count_kept(0, CAPACITY) == 0 && tw_scratch_count(FOLDER "/a/notes.txt") == 1);
}

// ---- Trouble. A process warns only once, so each case has its own.

static bool warned_once_of(const char *problem) {
    return tw_count_log_lines("warning") == 1 && tw_count_log_lines(problem) == 1;
}

static bool load_damaged_entries(int index) {
    (void)index;
    tw_capture_log();
    load(0, 5);
    TW_INSIST(truncate(tw_scratch(entry_of(1).text).text, CHUNK_BYTES - 1) == 0);
    tw_scratch_flip(entry_of(3).text, CHUNK_BYTES / 2);
    TW_INSIST(load(0, 5) == 3);
    return load(0, 5) == 5 && warned_once_of("is damaged; fetching it again");
}

static bool load_onto_a_full_disk(int index) {
    (void)index;
    tw_capture_log();
    load(0, 2);
    signal(SIGXFSZ, SIG_IGN);
    TW_INSIST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){CHUNK_BYTES / 2, CHUNK_BYTES / 2}) == 0);
    TW_INSIST(load(0, 5) == 2);
    return load(0, 5) == 2 && count_entries() == 2 && warned_once_of("cannot write to");
}

static bool load_without_a_folder(int index) {
    (void)index;
    tw_capture_log();
    tw_scratch_write_text("cache", "a file in the way");
    TW_INSIST(load(0, 5) == 0);
    return load(0, 5) == 0 && warned_once_of("weights will cross the network again");
}

static void truncated_and_flipped_entries_are_replaced(void) {
    tw_scratch_clear();
    CU_ASSERT_EQUAL(tw_run_children(1, load_damaged_entries), 1);
}

static void a_full_disk_leaves_no_half_entry(void) {
    tw_scratch_clear();
    CU_ASSERT_EQUAL(tw_run_children(1, load_onto_a_full_disk), 1);
}

static void a_folder_that_cannot_be_created_costs_one_warning(void) {
    tw_scratch_clear();
    CU_ASSERT_EQUAL(tw_run_children(1, load_without_a_folder), 1);
}

TW_SUITE(TW_TEST(a_second_load_finds_everything), TW_TEST(the_least_recently_used_go_first),
         TW_TEST(a_smaller_limit_applies_at_once), TW_TEST(a_model_larger_than_the_cache_keeps_its_first_part),
         TW_TEST(workers_that_share_a_folder_share_its_cap), TW_TEST(a_garbled_usage_file_is_recounted),
         TW_TEST(files_of_others_are_left_alone), TW_TEST(truncated_and_flipped_entries_are_replaced),
         TW_TEST(a_full_disk_leaves_no_half_entry), TW_TEST(a_folder_that_cannot_be_created_costs_one_warning))
