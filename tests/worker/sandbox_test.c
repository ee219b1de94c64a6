// Each action is tried in a child, on this test's own files, socket and process: once unconfined, to show that it
// works at all, and once in the sandbox.
#include "worker/executor/sandbox.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/core/checks.h"
#include "tests/core/children.h"
#include "tests/core/scratch.h"
#include "tests/suite.h"

typedef bool action(void);

static action *attempted;
static bool confined;

static bool attempt(int index) {
    (void)index;
    const tw_path folder = tw_scratch("cache"), secret = tw_scratch("config/key");
    tw_error error;
    TW_INSIST(!confined || tw_sandbox_enter(&(tw_sandbox){{folder.text}, secret.text}, &error));
    return attempted();
}

static bool succeeds(action *act, bool in_sandbox) {
    tw_scratch_clear();
    tw_scratch_write_text("cache/entry", "weights");
    tw_scratch_write_text("config/key", "secret");
    tw_scratch_write_text("config/other", "public");
    tw_scratch_write_text("script", "#!/bin/sh\n");
    TW_INSIST(chmod(tw_scratch("script").text, 0700) == 0);
    TW_INSIST(symlink("config/key", tw_scratch("link").text) == 0);
    attempted = act;
    confined = in_sandbox;
    return tw_run_children(1, attempt) == 1;
}

static bool is_stopped(action *act) {
    return succeeds(act, false) && !succeeds(act, true);
}

// ---- Processes

// If the script runs, its exit status is the child's.
static bool start_program(void) {
    execl(tw_scratch("script").text, "script", NULL);
    return false;
}

static bool start_process(void) {
    const pid_t child = fork();
    if (child == 0) {
        _exit(EXIT_SUCCESS);
    }
    return child > 0 && waitpid(child, NULL, 0) == child;
}

static bool signal_parent(void) {
    return kill(getppid(), 0) == 0;
}

static bool signal_itself(void) {
    return kill(getpid(), 0) == 0;
}

static void *echo(void *argument) {
    return argument;
}

static bool start_thread(void) {
    pthread_t thread;
    void *result = NULL;
    return pthread_create(&thread, NULL, echo, &confined) == 0 && pthread_join(thread, &result) == 0 &&
           result == &confined;
}

static bool lacks_new_privileges(void) {
    return prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1;
}

static void it_starts_threads_but_no_programs_or_processes(void) {
    CU_ASSERT(succeeds(start_thread, true));
    CU_ASSERT(is_stopped(start_program));
    CU_ASSERT(is_stopped(start_process));
    CU_ASSERT(succeeds(lacks_new_privileges, true));
}

static void it_signals_only_itself(void) {
    CU_ASSERT(succeeds(signal_itself, true));
    CU_ASSERT(is_stopped(signal_parent));
}

// ---- The network

static struct sockaddr_in listener_address;
static int inherited_socket;

static bool open_network_socket(void) {
    return socket(AF_INET, SOCK_STREAM, 0) >= 0 || socket(AF_INET6, SOCK_DGRAM, 0) >= 0;
}

static bool connect_to_listener(void) {
    return connect(inherited_socket, (struct sockaddr *)&listener_address, sizeof listener_address) == 0;
}

static void it_has_no_network(void) {
    CU_ASSERT(is_stopped(open_network_socket));

    socklen_t size = sizeof listener_address;
    listener_address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    TW_REQUIRE(bind(listener, (struct sockaddr *)&listener_address, size) == 0 && listen(listener, 2) == 0 &&
               getsockname(listener, (struct sockaddr *)&listener_address, &size) == 0);
    inherited_socket = socket(AF_INET, SOCK_STREAM, 0);
    // In this order, because a socket connects only once.
    CU_ASSERT_FALSE(succeeds(connect_to_listener, true));
    CU_ASSERT_TRUE(succeeds(connect_to_listener, false));
    close(inherited_socket);
    close(listener);
}

// ---- Files

static bool opens(const char *name, int flags) {
    return open(tw_scratch(name).text, flags, 0600) >= 0;
}

static bool use_own_folder(void) {
    return mkdir(tw_scratch("cache/a").text, 0700) == 0 && opens("cache/a/draft", O_RDWR | O_CREAT | O_TRUNC) &&
           rename(tw_scratch("cache/a/draft").text, tw_scratch("cache/a/entry").text) == 0 &&
           opens("cache/a/entry", O_RDONLY) && unlink(tw_scratch("cache/entry").text) == 0;
}

static bool read_beside_the_secret(void) {
    return opens("config/other", O_RDONLY);
}

static bool read_the_secret(void) {
    return opens("config/key", O_RDONLY) || opens("link", O_RDONLY);
}

static bool move_the_secret_within_reach(void) {
    return link(tw_scratch("config/key").text, tw_scratch("cache/key").text) == 0 ||
           rename(tw_scratch("config/key").text, tw_scratch("cache/key").text) == 0;
}

static bool write_outside(void) {
    return opens("config/other", O_WRONLY) || opens("config/new", O_WRONLY | O_CREAT) ||
           mkdir(tw_scratch("folder").text, 0700) == 0 || unlink(tw_scratch("config/other").text) == 0;
}

static bool change_a_file_without_opening_it(void) {
    return chmod(tw_scratch("config/key").text, 0644) == 0 || truncate(tw_scratch("config/key").text, 0) == 0;
}

static void it_keeps_the_files_that_it_needs(void) {
    CU_ASSERT(succeeds(use_own_folder, true));
    CU_ASSERT(succeeds(read_beside_the_secret, true));
    CU_ASSERT(is_stopped(change_a_file_without_opening_it));
}

static void it_neither_reads_the_secret_nor_writes_outside_its_folder(void) {
    if (!tw_sandbox_restricts_files()) {
        printf("skipped, because this kernel has no Landlock: ");
        return;
    }
    CU_ASSERT(is_stopped(read_the_secret));
    CU_ASSERT(is_stopped(move_the_secret_within_reach));
    CU_ASSERT(is_stopped(write_outside));
}

TW_SUITE(TW_TEST(it_starts_threads_but_no_programs_or_processes), TW_TEST(it_signals_only_itself),
         TW_TEST(it_has_no_network), TW_TEST(it_keeps_the_files_that_it_needs),
         TW_TEST(it_neither_reads_the_secret_nor_writes_outside_its_folder))
