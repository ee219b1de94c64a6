#include "proto/keys.h"

#include <sys/stat.h>

#include "core/text.h"
#include "tests/core/checks.h"
#include "tests/core/children.h"
#include "tests/core/scratch.h"
#include "tests/suite.h"

#define DIGITS "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
#define KEY "tensorwire-key-1:" DIGITS
#define OTHER_KEY "tensorwire-key-1:FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF"
#define THREE_KEYS KEY "\n" KEY "\n" KEY "\n"
#define RACERS 16

static tw_keyring keyring;
static tw_error error;

static bool load(void) {
    return tw_keyring_load(&keyring, tw_scratch("key").text, &error);
}

static bool load_text(const char *text) {
    tw_scratch_write_text("key", text);
    return load();
}

static bool equals(const uint8_t key[TW_KEY_BYTES], const char *expected) {
    char hex[2 * TW_KEY_BYTES + 1];
    tw_hex_encode(hex, key, TW_KEY_BYTES);
    return strcmp(hex, expected) == 0;
}

// Computed apart from our code: RFC 5869 with Python's hmac and no salt, then pyzmq's curve_public.
static bool comes_from_the_known_key(const tw_key *key) {
    return equals(key->listener.secret_key, "28b11f543a84055114cb22ca63d5ee60fffe93bff834f073d0f07eb47c4d44a5") &&
           equals(key->listener.public_key, "cdd41437b476ef87a324b115bcc7eb6f5bdddac2a0b7926bcd50148b18e69a10") &&
           equals(key->caller.secret_key, "86a15f6a8709ac1ad8e211279e9bc41ef1330ae79dfbced5b47a353276f2052f") &&
           equals(key->caller.public_key, "b2fe547e3711f87f7b75b4153b50bb320ea9a0e458d0754e886f88c4acf71c21");
}

static mode_t mode_of(const char *name) {
    struct stat file;
    return stat(tw_scratch(name).text, &file) == 0 ? file.st_mode & ALLPERMS : 0;
}

static void what_editors_do_to_a_file_changes_no_key(void) {
    static const char *const TEXTS[] = {
        KEY, KEY "\n", KEY "\r\n", KEY "\r", "\xef\xbb\xbf" KEY "\r\n", "\n \t" KEY " \n\n", "# lab\n" KEY " # new\n",
    };
    for (size_t i = 0; i < TW_COUNT(TEXTS); i++) {
        CU_ASSERT(load_text(TEXTS[i]) && keyring.count == 1 && comes_from_the_known_key(&keyring.keys[0]));
    }
}

static void utf_16_in_either_byte_order(void) {
    static const char TEXT[] = KEY "\r\n";
    for (size_t low = 0; low < 2; low++) {
        uint8_t wide[sizeof TEXT][2] = {{0xfe, 0xfe}};
        wide[0][low] = 0xff;
        for (size_t i = 1; i < sizeof TEXT; i++) {
            wide[i][low] = (uint8_t)TEXT[i - 1];
        }
        tw_scratch_write("key", wide, sizeof wide);
        CU_ASSERT(load() && keyring.count == 1 && comes_from_the_known_key(&keyring.keys[0]));
    }
}

static void several_keys_keep_their_order(void) {
    TW_REQUIRE(load_text(OTHER_KEY "\n# the old one\n" KEY "\n"));
    CU_ASSERT_EQUAL(keyring.count, 2);
    CU_ASSERT_FALSE(comes_from_the_known_key(&keyring.keys[0]));
    CU_ASSERT_TRUE(comes_from_the_known_key(&keyring.keys[1]));
}

static void errors_name_the_line_and_never_quote_it(void) {
    static const struct {
        const char *text;
        tw_code code;
        const char *message;
    } CASES[] = {
        {"", TW_INVALID, "holds no key"},
        {"# " KEY "\n", TW_INVALID, "holds no key"},
        {DIGITS, TW_INVALID, "key, line 1: not a key"},
        {"tensorwire-key-2:" DIGITS, TW_INVALID, "line 1: not a key"},
        {KEY "\n" KEY "0\n", TW_INVALID, "line 2: not a key"},
        {"# lab\r\n\r\n" KEY " " KEY "\r\n", TW_INVALID, "line 3: not a key"},
        {THREE_KEYS THREE_KEYS THREE_KEYS, TW_EXHAUSTED, "line 9: a file may list at most 8 keys"},
    };
    for (size_t i = 0; i < TW_COUNT(CASES); i++) {
        CU_ASSERT(tw_failed_with(load_text(CASES[i].text), &error, CASES[i].code, CASES[i].message));
        CU_ASSERT_PTR_NULL(strstr(error.message, "00010203"));
    }
}

static void a_missing_or_huge_file(void) {
    static const char huge[64 * TW_KIB];
    tw_scratch_clear();
    CU_ASSERT(tw_failed_with(load(), &error, TW_NOT_FOUND, tw_scratch("key").text));
    tw_scratch_write("key", huge, sizeof huge);
    CU_ASSERT(tw_failed_with(load(), &error, TW_INVALID, "too long"));
}

static bool load_private_then_public(int index) {
    (void)index;
    tw_capture_log();
    TW_INSIST(load_text(KEY) && tw_count_log_lines("warning") == 0);
    return chmod(tw_scratch("key").text, 0644) == 0 && load() && tw_count_log_lines("chmod 600") == 1;
}

static void a_file_that_everyone_can_read_costs_a_warning(void) {
    tw_scratch_clear();
    CU_ASSERT_EQUAL(tw_run_children(1, load_private_then_public), 1);
}

static void a_new_file_is_private_and_never_replaced(void) {
    const tw_path path = tw_scratch("config/tensorwire/key");
    const mode_t mask = umask(0);
    bool created;
    tw_keyring again;
    TW_REQUIRE(tw_key_file_create(path.text, &created, &error) && created);
    umask(mask);
    CU_ASSERT_EQUAL(mode_of("config/tensorwire/key"), 0600);
    CU_ASSERT_EQUAL(mode_of("config/tensorwire"), 0700);
    TW_REQUIRE(tw_keyring_load(&keyring, path.text, &error));
    TW_REQUIRE(tw_key_file_create(path.text, &created, &error) && tw_keyring_load(&again, path.text, &error));
    CU_ASSERT(!created && again.count == 1 && memcmp(again.keys, keyring.keys, sizeof(tw_key)) == 0);
}

// Leaves what it loaded in a file of its own, and returns whether it made the key.
static bool create_then_load(int index) {
    const tw_path path = tw_scratch("race/key");
    char name[16], hex[2 * TW_KEY_BYTES + 1];
    bool created;
    TW_INSIST(tw_key_file_create(path.text, &created, &error) && tw_keyring_load(&keyring, path.text, &error));
    tw_format(name, sizeof name, "seen-%d", index);
    tw_hex_encode(hex, keyring.keys[0].listener.public_key, TW_KEY_BYTES);
    tw_scratch_write_text(name, hex);
    return created;
}

static void processes_that_start_at_once_get_one_key(void) {
    CU_ASSERT_EQUAL(tw_run_children(RACERS, create_then_load), 1);
    CU_ASSERT_EQUAL(tw_scratch_count("race"), 1);
    TW_REQUIRE(tw_keyring_load(&keyring, tw_scratch("race/key").text, &error));
    for (int index = 0; index < RACERS; index++) {
        char name[16], hex[2 * TW_KEY_BYTES + 1];
        tw_format(name, sizeof name, "seen-%d", index);
        CU_ASSERT(tw_read_text(tw_scratch(name).text, hex, sizeof hex) > 0 &&
                  equals(keyring.keys[0].listener.public_key, hex));
    }
}

static void added_keys_come_last_up_to_the_limit(void) {
    const tw_path path = tw_scratch("key");
    tw_scratch_clear();
    tw_scratch_write_text("key", "# lab\r\n" KEY);
    for (size_t count = 2; count <= TW_MAX_KEYS; count++) {
        TW_REQUIRE(tw_key_file_add(path.text, &error) && load() && keyring.count == count);
        CU_ASSERT(comes_from_the_known_key(&keyring.keys[0]));
        CU_ASSERT(memcmp(&keyring.keys[count - 1], &keyring.keys[count - 2], sizeof(tw_key)) != 0);
    }
    CU_ASSERT(tw_failed_with(tw_key_file_add(path.text, &error), &error, TW_EXHAUSTED, "remove an old one"));
    char start[sizeof "# lab\n"];
    CU_ASSERT(tw_read_text(path.text, start, sizeof start) > 0 && strcmp(start, "# lab\n") == 0);
    CU_ASSERT_EQUAL(mode_of("key"), 0600);
    CU_ASSERT_EQUAL(tw_scratch_count(""), 1);
}

TW_SUITE(TW_TEST(what_editors_do_to_a_file_changes_no_key), TW_TEST(utf_16_in_either_byte_order),
         TW_TEST(several_keys_keep_their_order), TW_TEST(errors_name_the_line_and_never_quote_it),
         TW_TEST(a_missing_or_huge_file), TW_TEST(a_file_that_everyone_can_read_costs_a_warning),
         TW_TEST(a_new_file_is_private_and_never_replaced), TW_TEST(processes_that_start_at_once_get_one_key),
         TW_TEST(added_keys_come_last_up_to_the_limit))
