#include "core/file.h"

#include <pwd.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/text.h"
#include "tests/core/scratch.h"
#include "tests/suite.h"

static tw_error error;
static char path[PATH_MAX];

static bool expands_to(const char *given, const char *expected) {
    return tw_expand_path(path, given, &error) && strcmp(path, expected) == 0;
}

static void a_leading_tilde_means_home(void) {
    setenv("HOME", "/home/some one", 1);
    CU_ASSERT(expands_to("~", "/home/some one"));
    CU_ASSERT(expands_to("~/a/~/b", "/home/some one/a/~/b"));
    CU_ASSERT(expands_to("a/~/b", "a/~/b"));
    CU_ASSERT(expands_to("", ""));
    CU_ASSERT(expands_to("~no such user/a", "~no such user/a"));
    char expected[PATH_MAX];
    const struct passwd *root = getpwnam("root");
    TW_REQUIRE(root && tw_format(expected, sizeof expected, "%s/a", root->pw_dir));
    CU_ASSERT(expands_to("~root/a", expected));

    char too_long[PATH_MAX] = "~/";
    memset(too_long + 2, 'x', sizeof too_long - 3);
    CU_ASSERT(!tw_expand_path(path, too_long, &error) && strstr(error.message, "too long"));
}

// A worker of release 0.1.0 that was given --key-file=~/key made its key in a folder named "~".
static void a_path_that_exists_as_written_is_kept(void) {
    char before[PATH_MAX];
    tw_scratch_write_text("~/key", "");
    TW_REQUIRE(getcwd(before, sizeof before) && chdir(tw_scratch("").text) == 0);
    CU_ASSERT(expands_to("~/key", "~/key"));
    CU_ASSERT(chdir(before) == 0);
}

static void llama_cpp_is_found_by_any_of_its_programs(void) {
    static const char *const PROGRAMS[] = {"llama-cli", "llama-server", "llama"};
    char expected[PATH_MAX];
    setenv("HOME", tw_scratch("home").text, 1);
    setenv("PATH", "/nowhere:~/prefix/bin", 1);
    unsetenv("LLAMA_PREFIX");
    for (size_t i = 0; i < TW_COUNT(PROGRAMS); i++) {
        char name[64];
        tw_format(name, sizeof name, "home/prefix/bin/%s", PROGRAMS[i]);
        tw_scratch_clear();
        tw_scratch_write_text(name, "");
        TW_REQUIRE(chmod(tw_scratch(name).text, 0700) == 0 && realpath(tw_scratch("home/prefix").text, expected));
        const bool is_found = tw_find_llama_prefix(path, ".") && strcmp(path, expected) == 0;
        CU_ASSERT(is_found == (strcmp(PROGRAMS[i], "llama") != 0));
        tw_scratch_write_text("home/prefix/lib/libggml.so.1", "");
        CU_ASSERT(tw_find_llama_prefix(path, ".") && strcmp(path, expected) == 0);
    }
    setenv("LLAMA_PREFIX", "~/other", 1);
    CU_ASSERT(tw_find_llama_prefix(path, ".") && strcmp(path, tw_scratch("home/other").text) == 0);
}

static void a_shortage_of_descriptors_comes_with_its_remedy(void) {
    struct rlimit before;
    const int first_free = dup(STDERR_FILENO);
    TW_REQUIRE(first_free >= 0 && close(first_free) == 0 && getrlimit(RLIMIT_NOFILE, &before) == 0);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)first_free + 1, before.rlim_max});
    CU_ASSERT(!tw_check_descriptors(2, &error) && error.code == TW_EXHAUSTED && strstr(error.message, "ulimit -n"));
    CU_ASSERT(tw_check_descriptors(1, &error));
    setrlimit(RLIMIT_NOFILE, &before);
}

TW_SUITE(TW_TEST(a_leading_tilde_means_home), TW_TEST(a_path_that_exists_as_written_is_kept),
         TW_TEST(llama_cpp_is_found_by_any_of_its_programs), TW_TEST(a_shortage_of_descriptors_comes_with_its_remedy))
