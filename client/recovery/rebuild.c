#include "client/recovery/rebuild.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "core/log.h"
#include "core/map.h"
#include "core/text.h"

// A graph that crashes an executor is in the journal, so it comes again. One that gets the executor killed for memory
// looks like any other interruption, and has more tries.
#define MOST_CRASHES 2
#define MOST_ATTEMPTS 10

#define SHORTEST_DIAL (300 * TW_MILLISECOND)
#define WATCH_INTERVAL (100 * TW_MILLISECOND)

// The pauses after a dial that failed and after a refusal. Past the timeout, which only a server outlasts, they are
// longer, since the wait may last all night.
#define DIAL_PAUSE (50 * TW_MILLISECOND)
#define REFUSAL_PAUSE (300 * TW_MILLISECOND)
#define OVERDUE_FACTOR 10

// One session's part in the rebuild.
typedef struct {
    tw_address place; // to dial
    uint64_t session_id;
    tw_manifest *manifest; // if a standby has handed it a worker
    bool is_lost;          // in the last attempt
    bool was_lost;         // in any attempt
    bool is_dialled;       // in this attempt
    bool lacked_memory;    // It is then not known to have enough until all is restored.
    bool is_overdue;       // It is away past the timeout, and the user has been told that we wait on.
    bool is_barred;        // Its commands have crashed twice on this worker, so only another will do.
    bool was_barred;       // on any worker
    int crashes;
    int64_t silence; // how much of the timeout was gone when it was halted, and then when it was dialled
} session_record;

struct tw_rebuild {
    tw_rebuild_setup setup;
    tw_restore *restore;
    uint64_t warned_differences[TW_MAX_WORKERS + 1]; // by session, a hash of the last one

    bool has_begun;
    bool was_refused; // in the last attempt, which then never got as far as the buffers' contents
    bool has_sent_contents;
    int attempts;
    tw_list unanswered;
    session_record records[TW_MAX_WORKERS + 1];
};

static int64_t now(const tw_rebuild *self) {
    return self->setup.runtime->now();
}

static double seconds_since(const tw_rebuild *self, int64_t start) {
    return (double)(now(self) - start) / (double)TW_SECOND;
}

static session_record *record_of(tw_rebuild *self, const tw_session *session) {
    return &self->records[tw_session_number(session)];
}

static void forget_rebuild(tw_rebuild *self) {
    while (self->unanswered.count) {
        tw_request_release(tw_list_pop(&self->unanswered));
    }
    for (session_record *record = self->records; record < self->records + TW_COUNT(self->records); record++) {
        tw_manifest_free(record->manifest);
        record->manifest = NULL;
    }
    self->has_begun = false;
}

// An attempt that waits for a worker that has gone away again makes way for the worker that can replace it.
static bool keep_watch(void *context) {
    const tw_verdict verdict = tw_watch_turn(((tw_rebuild *)context)->setup.watch);
    return !verdict.can_replace && !verdict.must_give_up;
}

tw_rebuild *tw_rebuild_new(const tw_rebuild_setup *setup) {
    tw_rebuild *self = tw_new(tw_rebuild);
    const tw_restore_sources sources = {setup->runtime, setup->devices, setup->shadow, setup->checkpoints,
                                        setup->journal, keep_watch,     self};
    if (!self || !(self->restore = tw_restore_new(&sources))) {
        free(self);
        return NULL;
    }
    self->setup = *setup;
    return self;
}

void tw_rebuild_free(tw_rebuild *self) {
    if (self) {
        forget_rebuild(self);
        free(self->restore);
        free(self);
    }
}

static void note_loss(tw_rebuild *self, tw_session *session, const tw_loss *loss) {
    session_record *record = record_of(self, session);
    record->is_lost = record->was_lost = true;
    record->crashes += loss->kind == TW_CRASHED;
    tw_outages_note_loss(self->setup.outages, session, loss);
}

// ---- Taking stock

// This is a merge sort by serial.
static void sort_requests(tw_list *list) {
    if (list->count < 2) {
        return;
    }
    tw_list halves[2] = {{0}};
    for (size_t i = 0; list->count; i++) {
        tw_list_push(&halves[i % 2], tw_list_pop(list));
    }
    sort_requests(&halves[0]);
    sort_requests(&halves[1]);
    while (halves[0].count || halves[1].count) {
        const tw_request *left = tw_list_first(&halves[0]), *right = tw_list_first(&halves[1]);
        tw_list_push(list, tw_list_pop(&halves[!left || (right && right->label.serial < left->label.serial)]));
    }
}

// Questions without a serial were asked by an earlier attempt, and not by the program.
static tw_loss reset_session(tw_rebuild *self, tw_session *session) {
    tw_list unanswered = {0};
    tw_loss loss = tw_session_reset(session, &unanswered);
    for (tw_request *request; (request = tw_list_pop(&unanswered));) {
        if (request->label.serial) {
            tw_list_push(&self->unanswered, &request->item);
        } else {
            tw_request_release(request);
        }
    }
    const tw_restore_report *report = tw_restore_last_report(self->restore);
    if (!self->has_begun) {
        *record_of(self, session) =
            (session_record){.place = tw_session_place(session), .session_id = tw_session_worker(session)->session_id};
    } else if (report->refuser == session) {
        record_of(self, session)->lacked_memory = true;
        loss.kind = TW_LOST_CONTACT;
        loss.cause = report->error;
    }
    return loss;
}

void tw_rebuild_take_stock(tw_rebuild *self, const bool *holds_state) {
    // One I/O thread may still be relaying to another session, so all must have ended before any session is emptied.
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        tw_session_join(session);
    }
    bool was_refused = false, has_crashed = false;
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        const tw_loss loss = reset_session(self, session);
        session_record *record = record_of(self, session);
        record->silence = loss.silence;
        record->is_lost = record->is_dialled = false;
        if (!holds_state[tw_session_number(session)]) {
            tw_session_fall_dormant(session);
            tw_outages_end(self->setup.outages, session);
            continue;
        }
        tw_session_wake(session);
        if (loss.kind != TW_NOT_LOST) {
            note_loss(self, session, &loss);
        }
        was_refused |= loss.kind == TW_LOST_CONTACT;
        has_crashed |= loss.kind == TW_CRASHED;
    }
    // A worker that refuses us is tried until the timeout, and does not use up the attempts.
    self->was_refused =
        self->has_begun && was_refused && (!self->has_sent_contents || tw_restore_last_report(self->restore)->refuser);
    self->attempts = self->has_begun ? self->attempts + !self->was_refused : 0;
    self->has_begun = true;
    self->has_sent_contents = false;
    sort_requests(&self->unanswered);
    tw_checkpoints_abandon(self->setup.checkpoints, has_crashed);
}

// ---- Giving up. Each of these returns false if it has given up.

// Fails every session, with the culprit's outage as the cause. `before` and `after` go around that.
static bool give_up(tw_rebuild *self, tw_session *culprit, const char *before, const char *after) {
    const tw_error cause = tw_outages_get(self->setup.outages, culprit).cause;
    tw_error failure;
    tw_error_set(&failure, cause.code ? cause.code : TW_UNAVAILABLE, "%s%s%s", before,
                 cause.code ? cause.message : "it needs a new session", after);
    tw_session_fail(culprit, &failure);
    const bool has_failed = !tw_session_check(culprit, &failure);
    assert(has_failed);
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        tw_session_share_failure(session, &failure);
    }
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        tw_session_close(session);
        tw_outages_end(self->setup.outages, session);
    }
    forget_rebuild(self);
    return false;
}

// The session that is most to blame for the rebuild.
static tw_session *find_culprit(tw_rebuild *self) {
    tw_session *culprit = NULL;
    int most_blame = -1;
    TW_FOR_EACH_ACTIVE_SESSION(self->setup.devices, session) {
        const session_record *record = record_of(self, session);
        const int blame = 8 * (record->crashes >= MOST_CRASHES) + 4 * record->is_lost + 2 * record->was_lost +
                          (tw_outages_get(self->setup.outages, session).began != 0);
        culprit = blame > most_blame ? session : culprit;
        most_blame = TW_MAX(blame, most_blame);
    }
    return culprit;
}

static bool is_struggling(const tw_rebuild *self) {
    return self->attempts >= MOST_ATTEMPTS;
}

// A server that keeps being interrupted goes on trying, but slowly, and counts the worker as away meanwhile.
static bool check_prospects(tw_rebuild *self) {
    tw_session *culprit = find_culprit(self);
    if (!culprit) {
        return true;
    }
    TW_FOR_EACH_ACTIVE_SESSION(self->setup.devices, session) {
        if (!tw_session_check(session, &(tw_error){0})) {
            return give_up(self, session, "", "");
        }
    }
    // A machine that has come back broken must not end a program that was doing well without it.
    session_record *record = record_of(self, culprit);
    if (record->crashes >= MOST_CRASHES && !record->was_barred && tw_failover_bar(self->setup.failover, culprit)) {
        record->is_barred = record->was_barred = true;
        record->crashes = 0;
    }
    const tw_restore_report *report = tw_restore_last_report(self->restore);
    const char *why = tw_watch_obstacle(self->setup.watch)                ? tw_watch_obstacle(self->setup.watch)
                      : record_of(self, culprit)->crashes >= MOST_CRASHES ? "the same commands have failed twice"
                      : is_struggling(self) && !self->setup.application->is_server() ? "it keeps being interrupted"
                      : report->error.code && !report->refuser                       ? report->error.message
                                                                                     : NULL;
    if (why) {
        char after[sizeof(tw_error)];
        tw_format(after, sizeof after, "; and its state cannot be rebuilt: %s", why);
        return give_up(self, culprit, "", after);
    }
    if (self->attempts == MOST_ATTEMPTS && !self->was_refused) {
        tw_log(TW_LOG_WARN, "worker %s: its rebuild has been interrupted %d times, so it counts as away: %s",
               tw_session_address(culprit)->text, MOST_ATTEMPTS,
               tw_outages_get(self->setup.outages, culprit).cause.message);
    }
    return true;
}

static int64_t time_left(const tw_rebuild *self, const tw_session *session) {
    const int64_t away_since = tw_outages_get(self->setup.outages, session).away_since;
    return self->setup.settings->timeout - (away_since ? now(self) - away_since : 0);
}

static bool check_timeout(tw_rebuild *self, tw_session *session) {
    session_record *record = record_of(self, session);
    if (time_left(self, session) > 0 || record->is_overdue || tw_failover_is_under_way(self->setup.failover, session)) {
        return true;
    }
    const char *problem = tw_failover_problem(self->setup.failover, session);
    char lateness[96], after[sizeof(tw_error)];
    tw_format(lateness, sizeof lateness,
              "not back after %g s (TENSORWIRE_TIMEOUT)%s: ", (double)self->setup.settings->timeout / (double)TW_SECOND,
              self->setup.settings->spares ? ", and no spare took over" : "");
    tw_format(after, sizeof after, "%s%s", *problem ? "; no other worker can take over: " : "", problem);
    if (record->is_barred || !self->setup.application->is_server()) {
        if (self->setup.settings->failover >= self->setup.settings->timeout) {
            tw_append(after, sizeof after, "; TENSORWIRE_FAILOVER lets no other worker take over in that time");
        }
        return give_up(self, session, lateness, after);
    }
    tw_log(TW_LOG_WARN, "worker %s: %sthis program is a server, so its requests wait for as long as it takes",
           tw_session_address(session)->text, lateness);
    return record->is_overdue = true;
}

// ---- Finding workers

static bool take_over(tw_rebuild *self, tw_session *session) {
    tw_manifest *manifest = tw_failover_hand_over(self->setup.failover, session);
    if (manifest) {
        session_record *record = record_of(self, session);
        tw_manifest_free(record->manifest);
        *record = (session_record){.place = tw_session_place(session),
                                   .session_id = tw_session_worker(session)->session_id,
                                   .manifest = manifest,
                                   .was_lost = record->was_lost,
                                   .was_barred = record->was_barred,
                                   .crashes = record->crashes};
        tw_outages_note_return(self->setup.outages, session);
    }
    return manifest != NULL;
}

// Workers that go away together must count as away together, or each would begin its wait for failover only when the
// one before had been replaced.
static void keep_in_touch(tw_rebuild *self, tw_session *session) {
    tw_loss loss = {.kind = TW_LOST_CONTACT};
    if (!tw_session_keep_in_touch(session, &loss.cause) && !tw_outages_get(self->setup.outages, session).away_since) {
        note_loss(self, session, &loss);
    }
}

// Keeps watch for that long, or until some session has been handed another worker. Returns false if the rebuild is
// over.
static bool pause_for(tw_rebuild *self, int64_t duration) {
    for (const int64_t end = now(self) + duration; !*self->setup.is_stopped;) {
        if (tw_watch_turn(self->setup.watch).must_give_up) {
            return give_up(self, find_culprit(self), "the program has been asked to stop, so it waits no longer: ", "");
        }
        bool has_news = false;
        TW_FOR_EACH_ACTIVE_SESSION(self->setup.devices, session) {
            has_news |= take_over(self, session);
            if (!record_of(self, session)->is_dialled) {
                keep_in_touch(self, session);
            }
        }
        if (has_news || now(self) >= end) {
            return true;
        }
        self->setup.runtime->sleep(TW_MIN(end - now(self), WATCH_INTERVAL));
    }
    return false;
}

static bool dial(tw_rebuild *self, tw_session *session) {
    session_record *record = record_of(self, session);
    if (record->is_barred) {
        return false;
    }
    const int64_t timeout = self->setup.settings->timeout;
    const int64_t left = record->is_overdue ? timeout : TW_MAX(time_left(self, session), SHORTEST_DIAL);
    tw_loss loss = {.kind = TW_LOST_CONTACT, .silence = record->silence};
    if (tw_session_dial(session, &record->place, TW_MIN(left, TW_REDIAL_TIMEOUT), &loss.cause)) {
        record->silence = timeout - left;
        tw_outages_note_answer(self->setup.outages, session);
        return record->is_dialled = true;
    }
    tw_log(TW_LOG_DEBUG, "cannot reach %s: %s", record->place.text, loss.cause.message);
    const tw_outage outage = tw_outages_get(self->setup.outages, session);
    if (!record->is_lost || !outage.away_since || outage.is_answering) {
        note_loss(self, session, &loss);
    } else {
        tw_outages_note_failed_dial(self->setup.outages, session, &loss.cause);
    }
    return false;
}

typedef enum {
    ALL_DIALLED,
    SOME_AWAY,
    OVER, // The rebuild has been given up, or the program is exiting.
} dial_result;

// The lost ones come first, so that the others' connections are fresh. A dial that fails may have taken seconds, so the
// watch has a turn after each.
static dial_result dial_all(tw_rebuild *self) {
    bool all = true;
    for (int pass = 0; all && pass < 2; pass++) {
        TW_FOR_EACH_ACTIVE_SESSION(self->setup.devices, session) {
            const session_record *record = record_of(self, session);
            const bool is_doubtful = record->is_lost || time_left(self, session) < self->setup.settings->timeout;
            if (!record->is_dialled && (pass == 1 || is_doubtful) && !dial(self, session)) {
                all = false;
                if (!pause_for(self, 0)) {
                    return OVER;
                }
            }
        }
    }
    return all ? ALL_DIALLED : SOME_AWAY;
}

static int64_t stretched(tw_rebuild *self, int64_t pause) {
    bool is_long = is_struggling(self);
    TW_FOR_EACH_ACTIVE_SESSION(self->setup.devices, session) {
        is_long |= record_of(self, session)->is_overdue && time_left(self, session) <= 0;
    }
    return is_long ? OVERDUE_FACTOR * pause : pause;
}

bool tw_rebuild_find_workers(tw_rebuild *self) {
    dial_result result = check_prospects(self) ? SOME_AWAY : OVER;
    for (int64_t pause = self->was_refused || is_struggling(self) ? REFUSAL_PAUSE : 0; result == SOME_AWAY;
         pause = DIAL_PAUSE) {
        bool going = pause_for(self, stretched(self, pause));
        TW_FOR_EACH_ACTIVE_SESSION(self->setup.devices, session) {
            going = going && (record_of(self, session)->is_dialled || check_timeout(self, session));
        }
        result = going ? dial_all(self) : OVER;
    }
    return result == ALL_DIALLED;
}

// ---- Restoring

void tw_rebuild_restart(tw_rebuild *self) {
    TW_FOR_EACH_ACTIVE_SESSION(self->setup.devices, session) {
        uint64_t needs[TW_MAX_DEVICES];
        tw_shadow_needs(self->setup.shadow, session, needs);
        tw_session_restart(session, record_of(self, session)->silence, needs);
    }
}

bool tw_rebuild_restore(tw_rebuild *self) {
    tw_restore_begin(self->restore);
    TW_FOR_EACH_ACTIVE_SESSION(self->setup.devices, session) {
        session_record *record = record_of(self, session);
        if (!tw_restore_buffers(self->restore, session, (tw_holdings){record->session_id, record->manifest})) {
            return false;
        }
        if (!record->lacked_memory && !(is_struggling(self) && record->is_lost)) {
            tw_outages_note_return(self->setup.outages, session);
            record->is_overdue = false;
        }
    }
    self->has_sent_contents = true;
    tw_route_table_reopen(self->setup.routes);
    return tw_restore_contents(self->restore, &self->unanswered);
}

static void warn_about_difference(tw_rebuild *self, tw_session *session) {
    const char *difference = tw_session_difference(session);
    uint64_t *warned = &self->warned_differences[tw_session_number(session)];
    if (difference && *warned != tw_hash(0, difference, strlen(difference))) {
        *warned = tw_hash(0, difference, strlen(difference));
        tw_log(TW_LOG_WARN,
               "%s has another kind of device or engine than before, so tokens may differ within rounding: %s",
               tw_session_place(session).text, difference);
    }
}

void tw_rebuild_conclude(tw_rebuild *self, int64_t paused_at) {
    char workers[256] = "";
    int64_t since = paused_at;
    // A worker that has only lost its route to a failed one is not named, or the wrong machine would be suspected.
    bool has_culprit = false;
    TW_FOR_EACH_ACTIVE_SESSION(self->setup.devices, session) {
        has_culprit |= tw_outages_get(self->setup.outages, session).has_own_fault;
    }
    TW_FOR_EACH_ACTIVE_SESSION(self->setup.devices, session) {
        const bool is_named = !has_culprit || tw_outages_get(self->setup.outages, session).has_own_fault;
        const int64_t began = tw_outages_end(self->setup.outages, session);
        const tw_whereabouts where = tw_outages_whereabouts(self->setup.outages, session);
        const char *name = tw_session_address(session)->text;
        warn_about_difference(self, session);
        since = began ? TW_MIN(since, began) : since;
        if (began && is_named) {
            tw_append(workers, sizeof workers, "%sworker %s%s%s", *workers ? ", " : "", name, *where.text ? " " : "",
                      where.text);
        } else if (record_of(self, session)->manifest) {
            tw_log(TW_LOG_WARN, "worker %s: its work has moved %s%s, with a pause of %.2f s", name,
                   *where.text ? "and is now " : "back", where.text, seconds_since(self, paused_at));
        }
    }
    const tw_restore_report *report = tw_restore_last_report(self->restore);
    if (*workers) {
        tw_log(TW_LOG_WARN,
               "%s: restored after %.1f s, from %s of weights, %s of a checkpoint and %" PRIu64 " replayed runs",
               workers, seconds_since(self, since), tw_size_text(report->weight_bytes).text,
               tw_size_text(report->state_bytes).text, report->runs);
    }
    forget_rebuild(self);
}
