#include "core/list.h"
#include "core/map.h"
#include "core/memory.h"
#include "tests/suite.h"

#define KEYS 3000

static void a_map_agrees_with_an_array(void) {
    static uint64_t expected[KEYS]; // 0 where the key is absent
    tw_map map = {0};
    uint64_t state = 1, value;
    size_t count = 0;
    for (int step = 0; step < 4 * KEYS; step++) {
        const uint64_t index = tw_random(&state) % KEYS;
        const uint64_t key = (index + 1) << 40; // alike in their low bits, as addresses are
        CU_ASSERT_EQUAL(tw_map_get(&map, key, &value) ? value : 0, expected[index]);
        count += expected[index] == 0;
        expected[index] = tw_random(&state) | 1;
        TW_REQUIRE(tw_map_put(&map, key, expected[index]));
    }
    CU_ASSERT_EQUAL(map.count, count);
    tw_map_free(&map);
}

static void a_cleared_map_is_empty_and_usable(void) {
    tw_map map = {0};
    uint64_t value;
    TW_REQUIRE(tw_map_put(&map, 7, 1));
    tw_map_clear(&map);
    TW_REQUIRE(tw_map_put(&map, 8, 0));
    CU_ASSERT_FALSE(tw_map_get(&map, 7, &value));
    CU_ASSERT(tw_map_get(&map, 8, &value) && value == 0 && map.count == 1);
    tw_map_free(&map);
}

static void every_bit_changes_a_hash(void) {
    uint8_t bytes[21] = {0};
    const uint64_t original = tw_hash(0, bytes, sizeof bytes);
    for (size_t bit = 0; bit < 8 * sizeof bytes; bit++) {
        bytes[bit / 8] = (uint8_t)(1 << bit % 8);
        CU_ASSERT_NOT_EQUAL(tw_hash(0, bytes, sizeof bytes), original);
        bytes[bit / 8] = 0;
    }
    CU_ASSERT_NOT_EQUAL(tw_hash(1, bytes, sizeof bytes), original);
    CU_ASSERT_NOT_EQUAL(tw_hash(0, bytes, 0), 0);
}

typedef struct {
    tw_item item;
    char name;
} letter;

// Empties the list.
static bool spells(tw_list *list, const char *word) {
    bool same = list->count == strlen(word);
    for (const letter *next; same && (next = tw_list_pop(list)); word++) {
        same = next->name == *word;
    }
    return same && !list->first && !list->last && list->count == 0;
}

static void a_list_keeps_its_order_through_removals(void) {
    static const char *const WITHOUT[] = {"bcd", "acd", "abd"};
    for (size_t removed = 0; removed < TW_COUNT(WITHOUT); removed++) {
        letter letters[] = {{.name = 'a'}, {.name = 'b'}, {.name = 'c'}, {.name = 'd'}};
        tw_list list = {0};
        for (size_t i = 0; i < 3; i++) {
            tw_list_push(&list, &letters[i].item);
        }
        tw_list_remove(&list, &letters[removed].item);
        tw_list_push(&list, &letters[3].item);
        CU_ASSERT(spells(&list, WITHOUT[removed]));
    }
}

static void lists_join(void) {
    letter letters[] = {{.name = 'a'}, {.name = 'b'}, {.name = 'c'}};
    tw_list to = {0}, from = {0};
    tw_list_push(&from, &letters[0].item);
    tw_list_move(&to, &from);
    tw_list_move(&to, &from);
    tw_list_push(&from, &letters[1].item);
    tw_list_move(&to, &from);
    tw_list_push(&to, &letters[2].item);
    CU_ASSERT(spells(&to, "abc") && spells(&from, ""));
}

static void bytes_survive_growth(void) {
    tw_bytes bytes = {0};
    for (uint8_t run = 0; run < 100; run++) {
        uint8_t *added = tw_bytes_extend(&bytes, run);
        TW_REQUIRE(added != NULL);
        memset(added, run, run);
    }
    CU_ASSERT_PTR_NULL(tw_bytes_extend(&bytes, SIZE_MAX));
    CU_ASSERT_EQUAL(bytes.size, 99 * 100 / 2);
    for (size_t run = 1, at = 0; run < 100; at += run++) {
        CU_ASSERT(bytes.data[at] == run && bytes.data[at + run - 1] == run);
    }
    tw_bytes_free(&bytes);
}

static void a_grown_array_is_cleared(void) {
    size_t capacity = 0;
    uint64_t *items = tw_grow(NULL, &capacity, 1, sizeof *items);
    TW_REQUIRE(items != NULL);
    items[0] = 7;
    items = tw_grow(items, &capacity, 1000, sizeof *items);
    TW_REQUIRE(items != NULL);
    CU_ASSERT(items[0] == 7 && items[1] == 0 && items[999] == 0);
    CU_ASSERT_PTR_NULL(tw_grow(items, &capacity, SIZE_MAX / 4, sizeof *items));
    CU_ASSERT_EQUAL(capacity, 1000);
    free(items);
}

static void ranges_do_not_wrap(void) {
    CU_ASSERT_TRUE(tw_range_fits(4, 6, 10));
    CU_ASSERT_TRUE(tw_range_fits(10, 0, 10));
    CU_ASSERT_FALSE(tw_range_fits(4, 7, 10));
    CU_ASSERT_FALSE(tw_range_fits(11, 0, 10));
    CU_ASSERT_FALSE(tw_range_fits(4, UINT64_MAX, 10));
}

TW_SUITE(TW_TEST(a_map_agrees_with_an_array), TW_TEST(a_cleared_map_is_empty_and_usable),
         TW_TEST(every_bit_changes_a_hash), TW_TEST(a_list_keeps_its_order_through_removals), TW_TEST(lists_join),
         TW_TEST(bytes_survive_growth), TW_TEST(a_grown_array_is_cleared), TW_TEST(ranges_do_not_wrap))
