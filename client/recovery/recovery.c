#include "client/recovery/recovery.h"

#include <inttypes.h>

#include "client/recovery/origins.h"
#include "client/recovery/rebuild.h"
#include "core/log.h"

// The checkpointer looks for new requests this often, or once they take this much memory. A token therefore never pays
// for waking it.
#define POLL_INTERVAL (100 * TW_MILLISECOND)
#define WAKING_BYTES (4 * TW_MIB)
#define MOST_RECORDED_BYTES (32 * TW_MIB) // At this many, the program waits for the checkpointer.

typedef enum {
    PROTECTED,
    REBUILDING,
    UNPROTECTED,
    STOPPED,
} recovery_state;

typedef enum {
    LOSS,
    REBUILD_ENDED,
    OBSTACLE,
    STOP,
} recovery_event;

struct tw_recovery {
    tw_recovery_setup setup;
    pthread_t checkpointer;
    tw_origins *origins;

    // These are the checkpointer's alone.
    tw_shadow *shadow;
    tw_journal *journal;
    tw_checkpoints *checkpoints;
    tw_rebuild *rebuild;

    // The submit lock guards the rest.
    recovery_state state;
    atomic_bool is_stopped; // lets a rebuild see that state without the lock
    tw_error obstacle;      // why nothing can be rebuilt any more, if it has a code
    tw_condition may_submit;
    tw_condition has_work;
    bool is_woken;
    bool sleeps_until_woken;
    uint64_t last_serial;
    tw_request *recorded; // a list of the requests that the checkpointer has yet to see
    tw_request **recorded_end;
    uint64_t recorded_bytes;
};

static void lock(tw_recovery *self) {
    tw_lock(self->setup.submit_lock);
}

static void unlock(tw_recovery *self) {
    tw_unlock(self->setup.submit_lock);
}

// ---- The state. From here on, functions need the submit lock unless they take it.

static void wake_checkpointer(tw_recovery *self) {
    self->is_woken = true;
    self->sleeps_until_woken = false;
    tw_broadcast(&self->has_work);
}

// A loss without protection leads to a rebuild too, which then fails the sessions with the obstacle as the reason.
static recovery_state next_state(const tw_recovery *self, recovery_event event) {
    if (self->state == STOPPED || event == STOP) {
        return STOPPED;
    }
    if (event == LOSS || (event == OBSTACLE && self->state == REBUILDING)) {
        return REBUILDING;
    }
    return self->obstacle.code ? UNPROTECTED : PROTECTED;
}

static void transition(tw_recovery *self, recovery_event event) {
    const bool was_rebuilding = self->state == REBUILDING;
    self->state = next_state(self, event);
    self->is_stopped = self->state == STOPPED;
    if ((event == LOSS && self->state == REBUILDING) || (event == STOP && was_rebuilding)) {
        TW_FOR_EACH_SESSION(self->setup.devices, session) {
            tw_session_halt(session);
        }
    }
    wake_checkpointer(self);
    tw_broadcast(&self->may_submit);
}

static void note_obstacle(tw_recovery *self, const tw_error *cause) {
    if (!self->obstacle.code) {
        self->obstacle = *cause;
        tw_log(TW_LOG_WARN, "a lost worker cannot be rebuilt from now on: %s", cause->message);
        transition(self, OBSTACLE);
    }
}

// ---- The program's side

void tw_recovery_await_turn(tw_recovery *self) {
    while (self->state == REBUILDING || (self->state != STOPPED && self->recorded_bytes >= MOST_RECORDED_BYTES)) {
        tw_wait(&self->may_submit, self->setup.submit_lock, TW_NEVER);
    }
}

void tw_recovery_add_session(tw_recovery *self, const tw_session *session) {
    if (!tw_session_worker(session)->session_id) {
        tw_error cause;
        tw_error_set(&cause, TW_UNSUPPORTED, "worker %s has an older Tensorwire", tw_session_address(session)->text);
        note_obstacle(self, &cause);
    }
}

static void hand_to_checkpointer(tw_recovery *self, tw_request *request) {
    if (self->obstacle.code || self->state == STOPPED) {
        return;
    }
    if (request->kind == TW_REQUEST_UPLOAD) {
        tw_origins_notice(self->origins, &request->upload);
    }
    request->holders++;
    *self->recorded_end = request;
    self->recorded_end = &request->label.next;
    self->recorded_bytes += tw_request_memory(request);
    if (self->sleeps_until_woken || self->recorded_bytes >= WAKING_BYTES) {
        wake_checkpointer(self);
    }
}

// An allocation is recorded only once it has succeeded, and takes its serial then. That is early enough, because
// nothing uses a buffer before the program has had the answer.
static void on_allocated(void *context, tw_request *question) {
    tw_recovery *self = context;
    lock(self);
    question->label.serial = ++self->last_serial;
    hand_to_checkpointer(self, question);
    unlock(self);
}

void tw_recovery_record(tw_recovery *self, uint32_t device, tw_request *request) {
    request->label.serial = ++self->last_serial;
    request->label.device = device;
    if (request->kind == TW_REQUEST_QUESTION && request->allocates) {
        request->on_success = on_allocated;
        request->context = self;
    } else if (request->kind != TW_REQUEST_QUESTION && request->kind != TW_REQUEST_READ) {
        hand_to_checkpointer(self, request);
    }
}

// ---- The I/O threads' side

void tw_recovery_on_disconnect(tw_recovery *self, tw_session *session, const tw_error *cause, int64_t silence) {
    tw_rebuild_note_disconnect(self->rebuild, session, cause, silence);
}

// During a rebuild, the outage goes on until the rebuild is over.
void tw_recovery_on_resume(tw_recovery *self, const tw_session *session) {
    lock(self);
    if (self->state != REBUILDING) {
        tw_rebuild_note_resume(self->rebuild, session);
    }
    unlock(self);
}

bool tw_recovery_on_loss(tw_recovery *self, const tw_session *session) {
    lock(self);
    const bool is_ours = tw_device_table_session(self->setup.devices, tw_session_number(session)) == session;
    if (is_ours) {
        transition(self, LOSS);
    }
    const bool will_rebuild = is_ours && self->state == REBUILDING;
    unlock(self);
    return will_rebuild;
}

static void on_fetched(void *context) {
    lock(context);
    wake_checkpointer(context);
    unlock(context);
}

// ---- The checkpointer

static bool absorb(tw_recovery *self, const tw_request *request, tw_error *error) {
    tw_entry entry = tw_entry_of(request);
    tw_origins_trace(self->origins, &entry);
    return tw_shadow_apply(self->shadow, &entry, error) &&
           (entry.kind == TW_REQUEST_RESET || tw_journal_append(self->journal, &entry, error));
}

// Puts the recorded requests into the shadow state and the journal, and returns whether there were any. Unless it keeps
// the lock, the program can record more meanwhile.
static bool absorb_recorded(tw_recovery *self, bool keeps_lock) {
    tw_request *const first = self->recorded;
    const uint64_t bytes = self->recorded_bytes;
    bool going = !self->obstacle.code;
    tw_error error = self->obstacle;
    self->recorded = NULL;
    self->recorded_end = &self->recorded;
    if (!keeps_lock) {
        unlock(self);
    }
    for (tw_request *request = first, *next; request; request = next) {
        next = request->label.next;
        going = going && absorb(self, request, &error);
        tw_request_release(request);
    }
    if (!keeps_lock) {
        lock(self);
    }
    if (!going) {
        note_obstacle(self, &error);
    }
    if (first) {
        tw_checkpoints_note_activity(self->checkpoints);
    }
    self->recorded_bytes -= bytes;
    tw_broadcast(&self->may_submit);
    return first != NULL;
}

// Returns when there is more to do.
static int64_t keep_checkpoints(tw_recovery *self) {
    tw_error error;
    bool going = true;
    if (tw_checkpoints_are_due(self->checkpoints)) {
        absorb_recorded(self, true);
        going = self->state != PROTECTED || tw_checkpoints_begin(self->checkpoints, &error);
    }
    int64_t due = TW_NEVER;
    if (going && self->state == PROTECTED) {
        unlock(self);
        const uint64_t completed = tw_checkpoints_counts(self->checkpoints).completed;
        going = tw_checkpoints_advance(self->checkpoints, &due, &error);
        if (tw_checkpoints_counts(self->checkpoints).completed != completed) {
            tw_origins_forget(self->origins, false);
        }
        lock(self);
    }
    if (!going) {
        note_obstacle(self, &error);
    }
    return due;
}

static bool has_any_stopped(const tw_recovery *self) {
    bool any = false;
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        any |= tw_session_is_stopped(session);
    }
    return any;
}

// The lock is given up for each step that waits, because the I/O threads need it for their callbacks.
static recovery_event attempt_rebuild(tw_recovery *self) {
    unlock(self);
    tw_rebuild_take_stock(self->rebuild);
    lock(self);
    absorb_recorded(self, true);
    const tw_error obstacle = self->obstacle;
    unlock(self);
    const bool has_workers = tw_rebuild_find_workers(self->rebuild, &obstacle, &self->is_stopped);
    lock(self);
    if (!has_workers || self->state == STOPPED) {
        return REBUILD_ENDED;
    }
    tw_rebuild_restart(self->rebuild);
    unlock(self);
    const bool is_restored = tw_rebuild_restore(self->rebuild);
    lock(self);
    if (!is_restored || has_any_stopped(self)) {
        return LOSS;
    }
    tw_rebuild_conclude(self->rebuild);
    return REBUILD_ENDED;
}

static void free_disk_space(tw_recovery *self) {
    tw_checkpoints_clear(self->checkpoints);
    tw_journal_clear(self->journal);
    tw_origins_forget(self->origins, true);
    tw_shadow_clear(self->shadow);
}

static void *run_checkpointer(void *argument) {
    tw_recovery *self = argument;
    lock(self);
    while (self->state != STOPPED) {
        if (self->state == REBUILDING) {
            transition(self, attempt_rebuild(self));
            continue;
        }
        self->is_woken = false;
        const bool is_active = absorb_recorded(self, false);
        int64_t due = self->state == PROTECTED ? keep_checkpoints(self) : TW_NEVER;
        if (self->state == UNPROTECTED) {
            free_disk_space(self);
        }
        if (is_active || self->recorded || due != TW_NEVER) {
            due = TW_MIN(due, self->setup.platform.runtime->now() + POLL_INTERVAL);
        }
        if (!self->is_woken) {
            self->sleeps_until_woken = due == TW_NEVER;
            tw_wait(&self->has_work, self->setup.submit_lock, due);
        }
    }
    unlock(self);
    return NULL;
}

// ---- Starting and stopping

static bool create_parts(tw_recovery *self, tw_error *error) {
    const tw_recovery_setup *setup = &self->setup;
    const tw_runtime *runtime = setup->platform.runtime;
    self->origins = tw_origins_new(setup->list_model);
    self->shadow = tw_shadow_new(setup->devices, setup->platform.disk);
    self->journal = tw_journal_new(setup->platform.disk, setup->settings->journal_limit);
    self->checkpoints = tw_checkpoints_new(&(tw_checkpoints_setup){
        runtime, setup->devices, self->shadow, self->journal, setup->settings->checkpoint_interval, on_fetched, self});
    const tw_rebuild_setup rebuild = {setup->settings, runtime,           setup->devices, setup->routes,
                                      self->shadow,    self->checkpoints, self->journal};
    return ((self->origins && self->shadow && self->journal && self->checkpoints) || tw_fail_memory(error)) &&
           tw_rebuild_new(&self->rebuild, &rebuild, error);
}

bool tw_recovery_start(tw_recovery **recovery, const tw_recovery_setup *setup, tw_error *error) {
    tw_recovery *self = tw_new(tw_recovery);
    if (!self) {
        return tw_fail_memory(error);
    }
    self->setup = *setup;
    self->may_submit = TW_CONDITION(setup->platform.runtime);
    self->has_work = TW_CONDITION(setup->platform.runtime);
    self->recorded_end = &self->recorded;
    if (!create_parts(self, error) ||
        !setup->platform.runtime->start(&self->checkpointer, "tensorwire-ckpt", run_checkpointer, self, error)) {
        tw_recovery_free(self);
        return false;
    }
    *recovery = self;
    return true;
}

void tw_recovery_stop(tw_recovery *self) {
    lock(self);
    transition(self, STOP);
    unlock(self);
    self->setup.platform.runtime->join(self->checkpointer, NULL);
    const tw_checkpoint_counts counts = tw_checkpoints_counts(self->checkpoints);
    tw_log(TW_LOG_INFO, "recovery: checkpoints=%" PRIu64 " fetched=%" PRIu64, counts.completed, counts.bytes_fetched);
}

void tw_recovery_free(tw_recovery *self) {
    for (tw_request *request = self->recorded, *next; request; request = next) {
        next = request->label.next;
        tw_request_release(request);
    }
    tw_rebuild_free(self->rebuild);
    tw_checkpoints_free(self->checkpoints);
    tw_journal_free(self->journal);
    tw_shadow_free(self->shadow);
    tw_origins_free(self->origins);
    free(self);
}
