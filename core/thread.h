#pragma once

#include <errno.h>
#include <pthread.h>
#include <signal.h>

#include "core/error.h"

// Signals are the program's business, so the thread takes none.
static inline bool tw_thread_start(pthread_t *thread, void *(*run)(void *), void *argument, tw_error *error) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    errno = pthread_create(thread, NULL, run, argument);
    const bool started = errno == 0 || tw_fail_errno(error, "cannot start a thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}
