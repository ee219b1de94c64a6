#include "client/recovery/recovery.h"

#include <assert.h>

#include "client/recovery/checkpoint.h"
#include "client/recovery/journal.h"
#include "client/recovery/mirror.h"
#include "client/recovery/origins.h"
#include "client/recovery/rebuild.h"
#include "core/log.h"
#include "core/thread.h"

// The keeper looks at new records this often, or once there are that many. A token thus never pays for waking it.
#define ROUNDS_INTERVAL (100 * TW_MILLISECOND)
#define WAKING_BYTES (4 * TW_MIB)
#define RECORDED_BYTES (32 * TW_MIB) // the program waits for the keeper at this many
#define NEVER INT64_MAX

static const tw_settings *settings; // NULL while recovery is off
static pthread_t keeper;

// The gate's lock guards all of these.
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t gate_opened = PTHREAD_COND_INITIALIZER;
static pthread_cond_t keeper_wanted = PTHREAD_COND_INITIALIZER;
static uint64_t last_serial;
static tw_request *recorded, **recorded_end = &recorded;
static uint64_t recorded_bytes;
static bool woken, sleeps_for_good;
static _Atomic bool rebuilding, stopping;
static tw_error obstacle; // why nothing can be rebuilt any more, if it has a code

// ---- The gate

bool tw_recovery_is_on(void) {
    return settings != NULL;
}

bool tw_recovery_is_rebuilding(void) {
    return rebuilding;
}

void tw_recovery_enter(void) {
    if (settings) {
        pthread_mutex_lock(&gate);
        while ((rebuilding || recorded_bytes >= RECORDED_BYTES) && !stopping) {
            pthread_cond_wait(&gate_opened, &gate);
        }
    }
}

void tw_recovery_leave(void) {
    if (settings) {
        pthread_mutex_unlock(&gate);
    }
}

static void wake_keeper(void) {
    woken = true;
    pthread_cond_signal(&keeper_wanted);
}

static void give_up(const tw_error *cause) {
    if (!obstacle.code) {
        obstacle = *cause;
        tw_log(TW_LOG_WARN, "a lost worker cannot be rebuilt from now on: %s", cause->message);
    }
}

void tw_recovery_adopt(tw_link *link) {
    if (settings && !link->session) {
        tw_error cause;
        tw_error_set(&cause, TW_UNSUPPORTED, "worker %s has an older Tensorwire", link->address.text);
        give_up(&cause);
    }
}

static void share(tw_request *request) {
    if (obstacle.code || stopping) {
        return;
    }
    if (request->kind == TW_REQUEST_UPLOAD) {
        tw_origins_notice(&request->upload);
    }
    request->holders++;
    *recorded_end = request;
    recorded_end = &request->next_recorded;
    recorded_bytes += tw_request_memory(request);
    if (sleeps_for_good || recorded_bytes >= WAKING_BYTES) {
        sleeps_for_good = false;
        wake_keeper();
    }
}

void tw_recovery_record(tw_stream *stream, tw_request *request) {
    if (!settings) {
        return;
    }
    request->serial = ++last_serial;
    request->stream = stream;
    if (request->kind != TW_REQUEST_READ && request->kind != TW_REQUEST_QUESTION) {
        share(request);
    }
}

// Nothing uses a buffer before the program has heard of it, so this is early enough.
void tw_recovery_record_outcome(tw_request *question) {
    if (question->serial) {
        pthread_mutex_lock(&gate);
        question->serial = ++last_serial;
        share(question);
        pthread_mutex_unlock(&gate);
    }
}

void tw_recovery_wake(void) {
    pthread_mutex_lock(&gate);
    wake_keeper();
    pthread_mutex_unlock(&gate);
}

static void set_all_halted(bool halted) {
    tw_link *link;
    for (uint32_t number = 1; (link = tw_link_by_number(number)); number++) {
        tw_link_set_halted(link, halted);
    }
}

bool tw_recovery_request_rebuild(void) {
    pthread_mutex_lock(&gate);
    const bool accepted = !stopping;
    if (accepted) {
        rebuilding = true;
        set_all_halted(true);
        wake_keeper();
    }
    pthread_mutex_unlock(&gate);
    return accepted;
}

// ---- The keeper. It holds the gate's lock between these functions.

static bool digest(tw_request *request, tw_error *error) {
    tw_entry entry = tw_entry_of(request);
    tw_origins_trace(&entry);
    return tw_mirror_apply(&entry, error) && (entry.kind == TW_REQUEST_RESET || tw_journal_append(&entry, error));
}

// Returns whether there were any. If `alone`, the program cannot add more meanwhile.
static bool digest_records(bool alone) {
    tw_request *const first = recorded;
    const uint64_t bytes = recorded_bytes;
    bool going = !obstacle.code;
    tw_error error = obstacle;
    recorded = NULL;
    recorded_end = &recorded;
    if (!alone) {
        pthread_mutex_unlock(&gate);
    }
    for (tw_request *request = first, *next; request; request = next) {
        next = request->next_recorded;
        going = going && digest(request, &error);
        tw_request_release(request);
    }
    if (!alone) {
        pthread_mutex_lock(&gate);
    }
    if (!going) {
        give_up(&error);
    }
    recorded_bytes -= bytes;
    pthread_cond_broadcast(&gate_opened);
    return first != NULL;
}

// Returns when to come back.
static int64_t keep_checkpoints(void) {
    tw_error error;
    bool going = true;
    if (tw_checkpoint_is_due()) {
        if (digest_records(true)) {
            tw_checkpoint_note_activity();
        }
        going = obstacle.code || tw_checkpoint_begin(&error);
    }
    int64_t due = NEVER;
    if (going && !obstacle.code) {
        pthread_mutex_unlock(&gate);
        going = tw_checkpoint_advance(&due, &error);
        pthread_mutex_lock(&gate);
    }
    if (!going) {
        give_up(&error);
    }
    return due;
}

static bool any_is_stopping(void) {
    tw_link *link;
    for (uint32_t number = 1; (link = tw_link_by_number(number)); number++) {
        if (tw_link_is_stopping(link)) {
            return true;
        }
    }
    return false;
}

// Returns whether to try again.
static bool try_to_rebuild(void) {
    pthread_mutex_unlock(&gate);
    tw_rebuild_take_stock();
    pthread_mutex_lock(&gate);
    digest_records(true);
    const tw_error hindrance = obstacle;
    pthread_mutex_unlock(&gate);
    const bool has_workers = tw_rebuild_find_workers(&hindrance, &stopping);
    pthread_mutex_lock(&gate);
    if (!has_workers || stopping) {
        return false;
    }
    set_all_halted(false);
    pthread_mutex_unlock(&gate);
    const bool restored = tw_rebuild_restore();
    pthread_mutex_lock(&gate);
    if (!restored || any_is_stopping()) {
        set_all_halted(true);
        return true;
    }
    tw_rebuild_conclude();
    return false;
}

static void *keep(void *argument) {
    pthread_setname_np(pthread_self(), "tensorwire-keep");
    pthread_mutex_lock(&gate);
    while (!stopping) {
        if (rebuilding) {
            while (try_to_rebuild()) {
            }
            rebuilding = false;
            pthread_cond_broadcast(&gate_opened);
        }
        woken = false;
        const bool is_active = digest_records(false);
        if (is_active) {
            tw_checkpoint_note_activity();
        }
        int64_t due = obstacle.code || rebuilding ? NEVER : keep_checkpoints();
        if (obstacle.code) {
            tw_checkpoint_close();
            tw_journal_close();
            tw_origins_forget(true);
            tw_mirrors_forget();
        }
        due = is_active || recorded || due != NEVER ? TW_MIN(due, tw_now() + ROUNDS_INTERVAL) : NEVER;
        sleeps_for_good = due == NEVER;
        if (!woken && !rebuilding && !stopping) {
            const struct timespec deadline = tw_timespec(due);
            pthread_cond_clockwait(&keeper_wanted, &gate, CLOCK_MONOTONIC, &deadline);
        }
    }
    pthread_mutex_unlock(&gate);
    return argument;
}

bool tw_recovery_start(const tw_settings *chosen, tw_model_lister *list_model, tw_error *error) {
    assert(!settings && !tw_link_by_number(1));
    tw_journal_open(chosen->journal_limit);
    tw_origins_start(list_model);
    tw_checkpoint_set_interval(chosen->checkpoint_interval);
    if (!tw_rebuild_prepare(chosen, error) || !tw_thread_start(&keeper, keep, NULL, error)) {
        return false;
    }
    settings = chosen;
    return true;
}

void tw_recovery_stop(void) {
    if (!settings) {
        return;
    }
    pthread_mutex_lock(&gate);
    stopping = true;
    if (rebuilding) {
        set_all_halted(true);
    }
    wake_keeper();
    pthread_cond_broadcast(&gate_opened);
    pthread_mutex_unlock(&gate);
    pthread_join(keeper, NULL);
    tw_checkpoint_log_counts();
}
