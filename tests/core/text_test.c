#include "core/text.h"

#include "core/log.h"
#include "tests/core/children.h"
#include "tests/suite.h"

static void formatting_reports_a_cut(void) {
    char text[8];
    CU_ASSERT_TRUE(tw_format(text, sizeof text, "%d", 1234));
    CU_ASSERT_TRUE(tw_append(text, sizeof text, "%s", "abc"));
    CU_ASSERT_FALSE(tw_append(text, sizeof text, "d"));
    CU_ASSERT_STRING_EQUAL(text, "1234abc");
    CU_ASSERT_FALSE(tw_format(text, sizeof text, "%d", 12345678));
    CU_ASSERT_STRING_EQUAL(text, "1234567");
}

static void escaping_leaves_one_printable_line(void) {
    static const struct {
        const char *raw;
        size_t capacity;
        const char *escaped;
    } CASES[] = {
        {" plain ~", 32, " plain ~"},
        {"a\r\nb", 32, "a\\x0d\\x0ab"},
        {"\x1b[2J\x7f\xff", 32, "\\x1b[2J\\x7f\\xff"},
        {"ab\n", 7, "ab\\x0a"},
        {"ab\nc", 6, "ab"}, // never half an escape
        {"abc", 1, ""},
    };
    for (size_t i = 0; i < TW_COUNT(CASES); i++) {
        char text[32];
        tw_escape(text, CASES[i].capacity, CASES[i].raw);
        CU_ASSERT_STRING_EQUAL(text, CASES[i].escaped);
    }
}

static bool log_a_forged_line(int index) {
    (void)index;
    tw_capture_log();
    tw_log(TW_LOG_WARN, "peer %s", "x\ntest: error: forged");
    tw_log(TW_LOG_DEBUG, "too detailed");
    return tw_count_log_lines("test: ") == 1 && tw_count_log_lines("warning: peer x\\x0atest: error: forged") == 1;
}

static void a_peer_cannot_forge_a_log_line(void) {
    CU_ASSERT_EQUAL(tw_run_children(1, log_a_forged_line), 1);
}

static void trimming(void) {
    CU_ASSERT_STRING_EQUAL(tw_trim((char[]){" \t a b\r\n"}), "a b");
    CU_ASSERT_STRING_EQUAL(tw_trim((char[]){" \n"}), "");
}

static void sizes_as_text(void) {
    CU_ASSERT_STRING_EQUAL(tw_size_text(0).text, "0 B");
    CU_ASSERT_STRING_EQUAL(tw_size_text(1023).text, "1023 B");
    CU_ASSERT_STRING_EQUAL(tw_size_text(1024).text, "1.0 KiB");
    CU_ASSERT_STRING_EQUAL(tw_size_text(1536 * TW_KIB).text, "1.5 MiB");
    CU_ASSERT_STRING_EQUAL(tw_size_text(24 * TW_GIB).text, "24.0 GiB");
    CU_ASSERT_STRING_EQUAL(tw_size_text(UINT64_MAX).text, "16.0 EiB");
}

static void sizes_from_text(void) {
    static const struct {
        const char *text;
        uint64_t bytes;
    } VALID[] = {
        {"0", 0},
        {"4096", 4096},
        {"12B", 12},
        {"2k", 2 * TW_KIB},
        {"512M", 512 * TW_MIB},
        {"1.5GiB", 1536 * TW_MIB},
        {"8 gb", 8 * TW_GIB},
        {"0.25T", 256 * TW_GIB},
        {"18446744073709551615", UINT64_MAX},
    };
    static const char *const INVALID[] = {
        "", "G", "-1G", ".5G", "8X", "8iB", "8GG", "8  G", "1,5G", "1e9", "16777216T", "18446744073709551616",
    };
    uint64_t bytes;
    for (size_t i = 0; i < TW_COUNT(VALID); i++) {
        CU_ASSERT(tw_parse_size(VALID[i].text, &bytes) && bytes == VALID[i].bytes);
    }
    for (size_t i = 0; i < TW_COUNT(INVALID); i++) {
        CU_ASSERT_FALSE(tw_parse_size(INVALID[i], &bytes));
    }
}

static void numbers_are_digits_within_a_limit(void) {
    static const char *const INVALID[] = {"", "101", "+1", "-1", " 1", "1 ", "0x10", "1.0", "18446744073709551617"};
    uint64_t number;
    CU_ASSERT(tw_parse_number("100", 100, &number) && number == 100);
    CU_ASSERT(tw_parse_number("010", 100, &number) && number == 10);
    for (size_t i = 0; i < TW_COUNT(INVALID); i++) {
        CU_ASSERT_FALSE(tw_parse_number(INVALID[i], 100, &number));
    }
}

static void hexadecimal(void) {
    static const uint8_t BYTES[] = {0x00, 0x9a, 0xff};
    static const char *const INVALID[] = {"", "009af", "009aff0", "009afg", "0x9aff", " 09aff"};
    char hex[2 * sizeof BYTES + 1];
    uint8_t bytes[sizeof BYTES];
    tw_hex_encode(hex, BYTES, sizeof BYTES);
    CU_ASSERT_STRING_EQUAL(hex, "009aff");
    CU_ASSERT(tw_hex_decode(bytes, sizeof bytes, "009AfF") && memcmp(bytes, BYTES, sizeof bytes) == 0);
    for (size_t i = 0; i < TW_COUNT(INVALID); i++) {
        CU_ASSERT_FALSE(tw_hex_decode(bytes, sizeof bytes, INVALID[i]));
    }
}

TW_SUITE(TW_TEST(formatting_reports_a_cut), TW_TEST(escaping_leaves_one_printable_line),
         TW_TEST(a_peer_cannot_forge_a_log_line), TW_TEST(trimming), TW_TEST(sizes_as_text), TW_TEST(sizes_from_text),
         TW_TEST(numbers_are_digits_within_a_limit), TW_TEST(hexadecimal))
