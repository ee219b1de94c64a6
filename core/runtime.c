#include "core/runtime.h"

#include <errno.h>
#include <signal.h>

static bool start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument, tw_error *error) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    errno = pthread_create(thread, NULL, run, argument);
    const bool started = errno == 0 || tw_fail_errno(error, "cannot start a thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started) {
        pthread_setname_np(*thread, name);
    }
    return started;
}

static void wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline) {
    if (deadline == TW_NEVER) {
        pthread_cond_wait(condition, mutex);
    } else {
        const struct timespec end = tw_timespec(deadline);
        pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &end);
    }
}

const tw_runtime tw_system_runtime = {
    .now = tw_now,
    .sleep = tw_sleep,
    .start = start,
    .join = pthread_join,
    .lock = pthread_mutex_lock,
    .try_lock = pthread_mutex_trylock,
    .unlock = pthread_mutex_unlock,
    .wait = wait_until,
    .broadcast = pthread_cond_broadcast,
};
