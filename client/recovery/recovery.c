#include "client/recovery/recovery.h"

#include <inttypes.h>

#include "client/recovery/inbox.h"
#include "client/recovery/origins.h"
#include "client/recovery/rebuild.h"
#include "client/recovery/roster.h"
#include "core/log.h"

#define LONGEST_OFFER (100 * TW_MILLISECOND) // The devices have earlier micro-batches to work on meanwhile.
#define POLL_INTERVAL (100 * TW_MILLISECOND) // for the inbox, while the program is at work

typedef enum {
    PROTECTED,
    PAUSED,
    REBUILDING,
    UNPROTECTED,
    STOPPED,
} recovery_state;

typedef enum {
    PAUSE,
    UNPAUSE,
    START_OVER,
    REBUILD_ENDED,
    OBSTACLE,
    STOP,
} recovery_event;

struct tw_recovery {
    tw_recovery_setup setup;
    pthread_t checkpointer;
    tw_origins *origins;
    tw_outages *outages;

    // These are the checkpointer's alone.
    tw_shadow *shadow;
    tw_journal *journal;
    tw_checkpoints *checkpoints;
    tw_failover *failover;
    tw_watch *watch;
    tw_rebuild *rebuild;
    uint64_t cut_serial;    // the last request before the newest round
    uint64_t pausing_round; // The program is paused when this round begins; 0 if no move is near.

    // The submit lock guards the rest.
    recovery_state state;
    atomic_bool is_stopped; // lets a rebuild see that state without the lock
    tw_error obstacle;      // why nothing can be rebuilt any more, if it has a code
    tw_condition may_submit;
    tw_condition has_work;
    bool is_woken;
    bool sleeps_until_woken;
    uint64_t cuts_offered, cuts_considered;
    int64_t paused_at;
    uint64_t last_serial;
    bool can_rebuild; // as far as the watch last saw
    tw_roster roster;
    tw_inbox inbox;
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
    if (event == START_OVER || (self->state == REBUILDING && event != REBUILD_ENDED)) {
        return REBUILDING;
    }
    return self->obstacle.code ? UNPROTECTED : event == PAUSE ? PAUSED : PROTECTED;
}

static void transition(tw_recovery *self, recovery_event event) {
    const recovery_state before = self->state;
    self->state = next_state(self, event);
    self->is_stopped = self->state == STOPPED;
    if (before != PAUSED && before != REBUILDING) {
        self->paused_at = self->setup.platform.runtime->now();
    }
    if ((event == START_OVER && self->state == REBUILDING) || (event == STOP && before == REBUILDING)) {
        TW_FOR_EACH_SESSION(self->setup.devices, session) {
            if (tw_roster_is_needed(&self->roster, session)) {
                tw_roster_enlist(&self->roster, session);
            }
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

static bool must_wait(const tw_recovery *self) {
    return self->state == PAUSED || self->state == REBUILDING ||
           (self->state != STOPPED && tw_inbox_is_full(&self->inbox));
}

bool tw_recovery_await_turn(tw_recovery *self, tw_session *session, bool may_skip) {
    for (;;) {
        if (session && tw_roster_is_sitting_out(&self->roster, session)) {
            if (may_skip) {
                return false;
            }
            if (self->state != REBUILDING) {
                tw_roster_enlist(&self->roster, session);
                transition(self, START_OVER);
            }
        }
        if (!must_wait(self)) {
            return true;
        }
        tw_wait(&self->may_submit, self->setup.submit_lock, TW_NEVER);
    }
}

void tw_recovery_offer_cut(tw_recovery *self) {
    const tw_runtime *runtime = self->setup.platform.runtime;
    const int64_t deadline = runtime->now() + LONGEST_OFFER;
    const uint64_t offer = ++self->cuts_offered;
    wake_checkpointer(self);
    while (self->state == PROTECTED && self->cuts_considered < offer && runtime->now() < deadline) {
        tw_wait(&self->may_submit, self->setup.submit_lock, deadline);
    }
}

void tw_recovery_add_session(tw_recovery *self, const tw_session *session) {
    if (!tw_session_worker(session)->session_id) {
        tw_error cause;
        tw_error_set(&cause, TW_UNSUPPORTED, "worker %s has an older Tensorwire", tw_session_address(session)->text);
        note_obstacle(self, &cause);
    }
    wake_checkpointer(self); // It may have begun on a spare, or on a worker that is being drained.
}

static void hand_to_checkpointer(tw_recovery *self, tw_request *request) {
    tw_roster_note_entry(&self->roster, tw_device_table_row(self->setup.devices, request->label.device).session,
                         request->label.serial);
    if (self->obstacle.code || self->state == STOPPED) {
        return;
    }
    if (request->kind == TW_REQUEST_UPLOAD) {
        tw_origins_notice(self->origins, &request->upload);
    }
    tw_inbox_add(&self->inbox, request);
    if (self->sleeps_until_woken || tw_inbox_is_urgent(&self->inbox)) {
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

// A session that is still being opened is not in the table yet.
static bool is_ours(const tw_recovery *self, const tw_session *session) {
    return tw_device_table_session(self->setup.devices, tw_session_number(session)) == session;
}

// Halts the session if nobody needs it, and returns whether that was so. Waking it will take a rebuild, so a session
// that may yet go on is let go only if that is possible.
static bool let_go(tw_recovery *self, tw_session *session, const char *cause) {
    wake_checkpointer(self);
    if (tw_roster_is_needed(&self->roster, session)) {
        return false;
    }
    tw_log(TW_LOG_INFO, "worker %s: %s; it holds nothing, so nothing waits for it", tw_session_address(session)->text,
           cause);
    tw_session_halt(session);
    return true;
}

void tw_recovery_on_disconnect(tw_recovery *self, tw_session *session, const tw_error *cause, int64_t silence) {
    lock(self);
    wake_checkpointer(self);
    if (is_ours(self, session) && !(self->can_rebuild && let_go(self, session, cause->message))) {
        tw_roster_enlist(&self->roster, session);
        tw_outages_note_disconnect(self->outages, session, cause, silence);
    }
    unlock(self);
}

// During a rebuild, the outage goes on until the rebuild is over.
void tw_recovery_on_resume(tw_recovery *self, const tw_session *session) {
    lock(self);
    if (self->state == REBUILDING) {
        tw_outages_note_return(self->outages, session);
    } else {
        const int64_t began = tw_outages_end(self->outages, session);
        if (began) {
            tw_log(TW_LOG_WARN, "worker %s: restored after %.1f s, by resuming where the connection broke off",
                   tw_session_address(session)->text,
                   (double)(self->setup.platform.runtime->now() - began) / (double)TW_SECOND);
        }
    }
    wake_checkpointer(self);
    unlock(self);
}

bool tw_recovery_on_loss(tw_recovery *self, tw_session *session) {
    lock(self);
    if (is_ours(self, session) && !let_go(self, session, "its session has ended")) {
        transition(self, START_OVER);
    }
    const bool is_halted = is_ours(self, session) && tw_session_is_stopped(session) && self->state != STOPPED;
    unlock(self);
    return is_halted;
}

void tw_recovery_on_bulletin(tw_recovery *self, tw_session *session) {
    lock(self);
    wake_checkpointer(self);
    if (is_ours(self, session) && self->can_rebuild && tw_bulletin_drain(tw_session_bulletin(session)).number) {
        (void)let_go(self, session, "it is being drained");
    }
    unlock(self);
}

static void wake(void *context) {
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
// the lock, the program can record more meanwhile. With the lock, nothing is written to the disk.
static bool absorb_recorded(tw_recovery *self, bool keeps_lock) {
    tw_inbox taken = tw_inbox_take(&self->inbox);
    const bool has_any = taken.first != NULL;
    bool going = !self->obstacle.code, has_prompt = false;
    tw_error error = self->obstacle;
    if (!keeps_lock) {
        unlock(self);
    }
    for (tw_request *request; (request = tw_inbox_pop(&taken));) {
        has_prompt |= tw_request_is_prompt_input(request);
        going = going && absorb(self, request, &error);
        tw_request_release(request);
        if (!keeps_lock) {
            tw_journal_flush(self->journal);
        }
    }
    if (!keeps_lock) {
        tw_journal_flush(self->journal);
        lock(self);
    }
    if (!going) {
        note_obstacle(self, &error);
    }
    if (has_any) {
        tw_checkpoints_note_activity(self->checkpoints, has_prompt);
    }
    tw_inbox_settle(&self->inbox, &taken);
    tw_broadcast(&self->may_submit);
    return has_any;
}

static bool takes_checkpoints(const tw_recovery *self) {
    return self->state == PROTECTED || self->state == PAUSED;
}

static bool begin_round(tw_recovery *self, tw_error *error) {
    absorb_recorded(self, true);
    const uint64_t round = tw_checkpoints_counts(self->checkpoints).rounds + 1;
    if (takes_checkpoints(self) && !tw_checkpoints_begin(self->checkpoints, self->roster.holds_state, error)) {
        return false;
    }
    if (tw_checkpoints_counts(self->checkpoints).rounds == round) {
        self->cut_serial = self->last_serial;
        if (round == self->pausing_round) {
            transition(self, PAUSE);
        }
    }
    return true;
}

static void note_checkpoint(tw_recovery *self) {
    wake_checkpointer(self); // The watch must see it if the journal is whole again.
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        if (!tw_outages_get(self->outages, session).began) {
            tw_roster_review(&self->roster, self->setup.devices, session, self->checkpoints, self->cut_serial);
        }
    }
    if (self->state == PAUSED && !tw_journal_gap(self->journal)) {
        transition(self, START_OVER);
    }
}

// Returns when there is more to do.
static int64_t keep_checkpoints(tw_recovery *self) {
    tw_error error;
    for (; self->cuts_considered < self->cuts_offered; self->cuts_considered++) {
        tw_checkpoints_note_micro_batch(self->checkpoints);
        tw_broadcast(&self->may_submit);
    }
    bool going = !tw_checkpoints_are_due(self->checkpoints) || begin_round(self, &error);
    int64_t due = TW_NEVER;
    if (going && takes_checkpoints(self)) {
        unlock(self);
        const uint64_t completed = tw_checkpoints_counts(self->checkpoints).completed;
        going = tw_checkpoints_advance(self->checkpoints, &due, &error);
        const bool has_completed = tw_checkpoints_counts(self->checkpoints).completed != completed;
        if (has_completed) {
            tw_origins_forget(self->origins, false);
        }
        lock(self);
        if (has_completed && takes_checkpoints(self)) {
            note_checkpoint(self);
        }
    }
    if (!going) {
        note_obstacle(self, &error);
    }
    return due;
}

static bool has_any_stopped(const tw_recovery *self) {
    bool any = false;
    TW_FOR_EACH_ACTIVE_SESSION(self->setup.devices, session) {
        any |= tw_session_is_stopped(session);
    }
    return any;
}

// The lock is given up for each step that waits, because the I/O threads need it for their callbacks.
static recovery_event attempt_rebuild(tw_recovery *self) {
    const tw_roster roster = self->roster;
    unlock(self);
    tw_rebuild_take_stock(self->rebuild, roster.holds_state);
    lock(self);
    absorb_recorded(self, true);
    tw_watch_set_obstacle(self->watch, &self->obstacle);
    unlock(self);
    const bool has_workers = tw_rebuild_find_workers(self->rebuild);
    lock(self);
    if (!has_workers || self->state == STOPPED) {
        return REBUILD_ENDED;
    }
    tw_rebuild_restart(self->rebuild);
    unlock(self);
    const bool is_restored = tw_rebuild_restore(self->rebuild);
    lock(self);
    if (!is_restored || has_any_stopped(self)) {
        return START_OVER;
    }
    tw_rebuild_conclude(self->rebuild, self->paused_at);
    return REBUILD_ENDED;
}

// If a request comes for one of them meanwhile, the rebuild that it starts wakes the session again.
static void retire_idle_sessions(tw_recovery *self) {
    TW_FOR_EACH_ACTIVE_SESSION(self->setup.devices, session) {
        if (self->state != REBUILDING && tw_roster_is_sitting_out(&self->roster, session)) {
            unlock(self);
            tw_session_join(session);
            tw_session_reset(session, NULL);
            tw_session_fall_dormant(session);
            lock(self);
        }
    }
}

static void free_disk_space(tw_recovery *self) {
    tw_checkpoints_clear(self->checkpoints);
    tw_journal_clear(self->journal);
    tw_origins_forget(self->origins, true);
    tw_shadow_clear(self->shadow);
}

// Before a move from a live worker, one round catches up while the program goes on, so that the pause is short.
static int64_t keep_watch(tw_recovery *self) {
    const bool is_unprotected = self->state == UNPROTECTED;
    tw_watch_set_obstacle(self->watch, &self->obstacle);
    unlock(self);
    if (is_unprotected) {
        free_disk_space(self);
    }
    const tw_verdict verdict = tw_watch_turn(self->watch);
    lock(self);
    self->can_rebuild = !tw_watch_obstacle(self->watch);
    tw_checkpoints_set_hurry(self->checkpoints, verdict.can_relocate);
    if (verdict.can_replace || verdict.must_give_up) {
        transition(self, START_OVER);
    } else if (verdict.can_relocate && !self->pausing_round) {
        self->pausing_round = tw_checkpoints_counts(self->checkpoints).rounds + 2;
    } else if (!verdict.can_relocate && self->pausing_round) {
        self->pausing_round = 0;
        transition(self, UNPAUSE);
    }
    return verdict.due;
}

static void *run_checkpointer(void *argument) {
    tw_recovery *self = argument;
    lock(self);
    while (self->state != STOPPED) {
        if (self->state == REBUILDING) {
            self->pausing_round = 0;
            transition(self, attempt_rebuild(self));
            continue;
        }
        self->is_woken = false;
        const bool is_active = absorb_recorded(self, false);
        retire_idle_sessions(self);
        int64_t due = keep_watch(self);
        const int64_t checkpoint_due = takes_checkpoints(self) ? keep_checkpoints(self) : TW_NEVER;
        due = TW_MIN(due, checkpoint_due);
        const bool is_idle = !is_active && !self->inbox.first && checkpoint_due == TW_NEVER;
        if (!is_idle) {
            due = TW_MIN(due, self->setup.platform.runtime->now() + POLL_INTERVAL);
        }
        if (!self->is_woken) {
            self->sleeps_until_woken = is_idle;
            tw_wait(&self->has_work, self->setup.submit_lock, due);
        }
    }
    unlock(self);
    tw_failover_stop(self->failover);
    return NULL;
}

// ---- Starting and stopping

static bool create_parts(tw_recovery *self, tw_error *error) {
    const tw_recovery_setup *setup = &self->setup;
    const tw_runtime *runtime = setup->platform.runtime;
    self->origins = tw_origins_new(setup->list_model);
    self->shadow = tw_shadow_new(setup->devices, setup->platform.disk);
    self->journal = tw_journal_new(setup->platform.disk, setup->settings->journal_limit);
    self->checkpoints = tw_checkpoints_new(&(tw_checkpoints_setup){runtime, setup->devices, self->shadow, self->journal,
                                                                   setup->settings->checkpoint_interval, wake, self});
    self->outages = tw_outages_new(runtime, setup->spares);
    self->failover = tw_failover_new(&(tw_failover_setup){setup->settings, runtime, setup->application, setup->spares,
                                                          setup->devices, self->shadow, self->outages, wake, self});
    self->watch =
        tw_watch_new(&(tw_watch_setup){runtime, setup->application, setup->devices, self->journal, self->checkpoints,
                                       self->outages, self->failover, setup->on_health, setup->context});
    self->rebuild = tw_rebuild_new(&(tw_rebuild_setup){setup->settings, runtime, setup->application, setup->devices,
                                                       setup->routes, self->shadow, self->checkpoints, self->journal,
                                                       self->outages, self->failover, self->watch, &self->is_stopped});
    return (self->origins && self->shadow && self->journal && self->checkpoints && self->outages && self->failover &&
            self->watch && self->rebuild) ||
           tw_fail_memory(error);
}

bool tw_recovery_start(tw_recovery **recovery, const tw_recovery_setup *setup, tw_error *error) {
    tw_recovery *self = tw_new(tw_recovery);
    if (!self) {
        return tw_fail_memory(error);
    }
    self->setup = *setup;
    self->may_submit = TW_CONDITION(setup->platform.runtime);
    self->has_work = TW_CONDITION(setup->platform.runtime);
    self->can_rebuild = true;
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
    for (tw_request *request; (request = tw_inbox_pop(&self->inbox));) {
        tw_request_release(request);
    }
    tw_rebuild_free(self->rebuild);
    free(self->watch);
    free(self->failover);
    free(self->outages);
    tw_checkpoints_free(self->checkpoints);
    tw_journal_free(self->journal);
    tw_shadow_free(self->shadow);
    tw_origins_free(self->origins);
    free(self);
}
