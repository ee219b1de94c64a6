#include "client/plugin/fatal.h"

#include <pthread.h>
#include <stdio.h>
#include <termios.h>
#include <unistd.h>

#include "client/link/trace.h"
#include "client/settings.h"
#include "core/log.h"

static struct termios terminal_mode;
static bool has_terminal;

void tw_remember_terminal(void) {
    has_terminal = tcgetattr(STDIN_FILENO, &terminal_mode) == 0;
}

void tw_stop(int status, const tw_error *error) {
    // Other threads that get here wait for the end.
    static pthread_mutex_t stopping = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&stopping);
    if (ftrylockfile(stdout) == 0) {
        fflush(stdout);
    }
    if (has_terminal && tcgetpgrp(STDIN_FILENO) == getpgrp()) {
        tcsetattr(STDIN_FILENO, TCSANOW, &terminal_mode);
    }
    tw_log(TW_LOG_ERROR, "%s", error->message);
    tw_trace_finish();
    _exit(status);
}

void tw_stop_for_lost_worker(const tw_error *error) {
    tw_error conclusion = *error;
    tw_error_prefix(&conclusion, "cannot go on");
    tw_stop(TW_EXIT_WORKER_LOST, &conclusion);
}
