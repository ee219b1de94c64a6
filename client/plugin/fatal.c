#include "client/plugin/fatal.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "backends/ggml/bridge/api.h"
#include "client/session/trace.h"
#include "client/settings.h"
#include "core/log.h"

static struct termios terminal_mode;
static bool has_terminal;
static bool is_forked_child;

static void note_fork(void) {
    is_forked_child = true;
}

void tw_fatal_start(void) {
    pthread_atfork(NULL, NULL, note_fork);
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

void tw_await_read(tw_cluster_device *row, tw_reader *reader, uint64_t number) {
    tw_error error;
    if (!tw_cluster_await_read(row, reader, number, &error)) {
        tw_stop_for_lost_worker(&error);
    }
}

bool tw_is_forked_child(void) {
    return is_forked_child;
}

// The terminal, the trace and what waits in stdout are the parent's.
void tw_stop_if_forked(void) {
    if (is_forked_child) {
        tw_log(TW_LOG_ERROR, "a forked child cannot use its parent's workers. Start the child as a program of its own "
                             "(in Python, with multiprocessing's 'spawn'), or fork before llama.cpp is initialised");
        _exit(TW_EXIT_BAD_SETUP);
    }
}

// ---- Limits of ggml that only a failed assertion tells of

static ggml_abort_callback_t earlier_callback;
static size_t devices_on_workers;

static void explain_abort(const char *message) {
    if (strstr(message, "GGML_SCHED_MAX_BACKENDS")) {
        tw_error error;
        tw_error_set(&error, TW_EXHAUSTED,
                     "the workers have %zu devices, which with this machine's own are more than llama.cpp can use: its "
                     "scheduler takes %d unless it was built for more. Name fewer workers, pick some devices with "
                     "--device, or build llama.cpp with -DCMAKE_CXX_FLAGS=-DGGML_SCHED_MAX_BACKENDS=%zu",
                     devices_on_workers, TW_USUAL_SCHEDULER_LIMIT, devices_on_workers + TW_USUAL_SCHEDULER_LIMIT);
        tw_stop(TW_EXIT_BAD_SETUP, &error);
    }
    if (strstr(message, "ggml-backend-meta.cpp")) {
        tw_error error;
        tw_error_set(&error, TW_UNSUPPORTED,
                     "ggml cannot split this model by tensor on these devices (%s). If a warning above says that a "
                     "worker lacks an op, upgrade that worker. Otherwise try fewer devices, or -sm layer",
                     strstr(message, "ggml-backend-meta.cpp"));
        tw_stop(TW_EXIT_BAD_SETUP, &error);
    }
    if (earlier_callback) {
        earlier_callback(message);
    } else {
        fprintf(stderr, "%s\n", message);
    }
}

void tw_explain_aborts(void) {
    const ggml_abort_callback_t replaced = tw_ggml.set_abort_callback(explain_abort);
    earlier_callback = replaced == explain_abort ? earlier_callback : replaced;
}

void tw_explain_scheduler_limit(size_t remote_devices) {
    devices_on_workers = remote_devices;
    tw_explain_aborts();
}
