#include "proto/address.h"

#include "tests/core/checks.h"
#include "tests/suite.h"

#define DEFAULT_PORT 50052

static void the_forms_that_people_write(void) {
    static const struct {
        const char *written;
        const char *host;
        uint16_t port;
        const char *text;
    } CASES[] = {
        {"10.0.0.7:1", "10.0.0.7", 1, "10.0.0.7:1"},
        {"10.0.0.7", "10.0.0.7", DEFAULT_PORT, "10.0.0.7:50052"},
        {"gpu-box_2.Lan:65535", "gpu-box_2.Lan", 65535, "gpu-box_2.Lan:65535"},
        {"box", "box", DEFAULT_PORT, "box:50052"},
        {" box:7\t\n", "box", 7, "box:7"}, // as after a comma and a space
        {"tcp://box:007", "box", 7, "box:7"},
        {"[::1]:7", "::1", 7, "[::1]:7"},
        {"[::1]", "::1", DEFAULT_PORT, "[::1]:50052"},
        {"::1", "::1", DEFAULT_PORT, "[::1]:50052"},
        {"[fe80::2%eth0]:7", "fe80::2%eth0", 7, "[fe80::2%eth0]:7"},
        {"::ffff:10.0.0.7", "::ffff:10.0.0.7", DEFAULT_PORT, "[::ffff:10.0.0.7]:50052"},
    };
    for (size_t i = 0; i < TW_COUNT(CASES); i++) {
        tw_address address;
        tw_error error;
        TW_REQUIRE(tw_address_parse(&address, CASES[i].written, DEFAULT_PORT, &error));
        CU_ASSERT_STRING_EQUAL(address.host, CASES[i].host);
        CU_ASSERT_EQUAL(address.port, CASES[i].port);
        CU_ASSERT_STRING_EQUAL(address.text, CASES[i].text);
    }
}

static bool is_refused(const char *text, const char *cause) {
    tw_address address;
    tw_error error;
    return tw_failed_with(tw_address_parse(&address, text, DEFAULT_PORT, &error), &error, TW_INVALID, cause);
}

static void a_refusal_names_the_cause(void) {
    static const struct {
        const char *written;
        const char *cause;
    } CASES[] = {
        {"", "the host is missing"},
        {" ", "the host is missing"},
        {":50052", "the host is missing"},
        {"50052", "a bare number"},
        {"box:", "from 1 to 65535"},
        {"box:0", "from 1 to 65535"},
        {"box:65536", "from 1 to 65535"},
        {"box:-1", "from 1 to 65535"},
        {"box:http", "from 1 to 65535"},
        {"box:7,", "from 1 to 65535"},
        {"[::1]:", "from 1 to 65535"},
        {"a:7 b:7", "separate workers with commas"},
        {"::1:50052", "write IPv6 as [address]:port"},
        {"[::1", "as [address]:port"},
        {"[::1]7", "as [address]:port"},
        {"[box]:7", "not an IPv6 address"},
        {"[::1%]:7", "not an IPv6 address"},
        {"http://box:7", "not a URL"},
        {"user@box", "only letters"},
        {"*:7", "only letters"},
        {"a;b:7", "'a;b:7' is not an address"}, // ZeroMQ would read a source address
    };
    for (size_t i = 0; i < TW_COUNT(CASES); i++) {
        CU_ASSERT(is_refused(CASES[i].written, CASES[i].cause));
    }
}

static void the_longest_host(void) {
    char text[4 * TW_MAX_HOST] = {0};
    tw_address address;
    tw_error error;
    memset(text, 'a', TW_MAX_HOST - 1);
    TW_REQUIRE(tw_address_parse(&address, text, DEFAULT_PORT, &error));
    CU_ASSERT_STRING_EQUAL(address.text + TW_MAX_HOST - 2, "a:50052");
    memset(text, 'a', TW_MAX_HOST);
    CU_ASSERT(is_refused(text, "too long"));
    memset(text, 'a', sizeof text - 1);
    CU_ASSERT(is_refused(text, "too long"));
}

TW_SUITE(TW_TEST(the_forms_that_people_write), TW_TEST(a_refusal_names_the_cause), TW_TEST(the_longest_host))
