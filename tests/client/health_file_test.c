#include "client/health_file.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "tests/core/children.h"
#include "tests/suite.h"

static bool shows(pid_t process, Tw__ClientState__State state, const char *detail) {
    tw_health health;
    return tw_health_read(process, &health) && health.state == state && strcmp(health.detail, detail) == 0;
}

static void test_the_latest_state_is_read_as_text(void) {
    CU_ASSERT(!tw_health_read(getpid(), &(tw_health){0}));
    tw_health_publish(&(tw_health){TW_STATE(WAITING), "a worker with a long name"});
    tw_health_publish(&(tw_health){TW_STATE(FAILED), "a\nb"});
    CU_ASSERT(shows(getpid(), TW_STATE(FAILED), "a\\x0ab"));
}

static bool is_no_client_until_it_publishes(int index) {
    (void)index;
    const bool was_client = tw_health_read(getpid(), &(tw_health){0});
    tw_health_publish(&(tw_health){TW_STATE(REBUILDING), "child"});
    return !was_client && shows(getpid(), TW_STATE(REBUILDING), "child");
}

static void test_a_forked_child_does_not_share_its_parents_record(void) {
    tw_health_publish(&(tw_health){TW_STATE(SERVING), "parent"});
    CU_ASSERT(tw_run_children(1, is_no_client_until_it_publishes) == 1);
    CU_ASSERT(shows(getpid(), TW_STATE(SERVING), "parent"));
}

static tw_health filled(Tw__ClientState__State state) {
    tw_health health = {.state = state};
    memset(health.detail, 'a' + (int)state, sizeof health.detail - 1);
    return health;
}

static void *alternate(void *is_done) {
    for (int turn = 0; !*(atomic_bool *)is_done; turn++) {
        const tw_health health = filled(turn % 2 ? TW_STATE(SERVING) : TW_STATE(WAITING));
        tw_health_publish(&health);
    }
    return NULL;
}

static void test_a_read_is_never_torn(void) {
    const tw_health first = filled(TW_STATE(SERVING));
    tw_health_publish(&first);
    atomic_bool is_done = false;
    pthread_t writer;
    TW_REQUIRE(pthread_create(&writer, NULL, alternate, &is_done) == 0);
    int whole = 0;
    for (int i = 0; i < 2000; i++) {
        tw_health health;
        whole += tw_health_read(getpid(), &health) && strcmp(health.detail, filled(health.state).detail) == 0;
    }
    is_done = true;
    pthread_join(writer, NULL);
    CU_ASSERT(whole == 2000);
}

TW_SUITE(TW_TEST(test_the_latest_state_is_read_as_text), TW_TEST(test_a_forked_child_does_not_share_its_parents_record),
         TW_TEST(test_a_read_is_never_torn))
