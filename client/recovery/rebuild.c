#include "client/recovery/rebuild.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "client/worker_list.h"
#include "core/log.h"
#include "core/text.h"

// A graph that crashes an executor is in the journal, so it comes again. One that gets the executor killed for memory
// looks like any other interruption, and has more tries.
#define MOST_CRASHES 2
#define MOST_ATTEMPTS 10

#define SHORTEST_DIAL (300 * TW_MILLISECOND)
#define DIAL_PAUSE (50 * TW_MILLISECOND)
#define REFUSAL_PAUSE (300 * TW_MILLISECOND)

// One session's part in the rebuild.
typedef struct {
    uint64_t old_session_id;
    tw_address old_place;
    bool is_lost;       // in the last attempt
    bool was_lost;      // in any attempt
    bool lacked_memory; // It is then not known to have enough until all is restored.
    int crashes;
    int64_t away_since; // 0 while its worker is there and willing
    int64_t silence;    // how much of the timeout was gone when it was halted, and then when it was dialled
    tw_error cause;
    size_t dials;
} session_record;

struct tw_rebuild {
    tw_rebuild_setup setup;
    tw_restore *restore;
    tw_worker_list spares;
    size_t next_spare;
    _Atomic int64_t outage_began[TW_MAX_WORKERS + 1]; // by session; 0 if there is no outage

    bool has_begun;
    int64_t began_at;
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

static void drop_unanswered(tw_rebuild *self) {
    while (self->unanswered.count) {
        tw_request_release(tw_list_pop(&self->unanswered));
    }
}

bool tw_rebuild_new(tw_rebuild **rebuild, const tw_rebuild_setup *setup, tw_error *error) {
    tw_rebuild *self = *rebuild = tw_new(tw_rebuild);
    const tw_restore_sources sources = {setup->devices, setup->shadow, setup->checkpoints, setup->journal};
    if (!self || !(self->restore = tw_restore_new(&sources))) {
        return tw_fail_memory(error);
    }
    self->setup = *setup;
    return !setup->settings->spares || tw_worker_list_add(&self->spares, setup->settings->spares, error) ||
           tw_fail_within(error, "TENSORWIRE_SPARES");
}

void tw_rebuild_free(tw_rebuild *self) {
    if (self) {
        drop_unanswered(self);
        free(self->restore);
        free(self);
    }
}

// ---- Outages

// Messages name a session by the address that the user gave, which is not where a spare has failed.
static tw_error placed(tw_session *session, const tw_error *cause) {
    const tw_address place = tw_session_place(session);
    tw_error told = *cause;
    if (strcmp(place.text, tw_session_address(session)->text) != 0) {
        tw_error_prefix(&told, "on the spare %s", place.text);
    }
    return told;
}

void tw_rebuild_note_disconnect(tw_rebuild *self, tw_session *session, const tw_error *cause, int64_t silence) {
    _Atomic int64_t *began = &self->outage_began[tw_session_number(session)];
    if (!*began) {
        tw_log(TW_LOG_WARN, "worker %s: %s; waiting for it to come back", tw_session_address(session)->text,
               placed(session, cause).message);
        *began = now(self) - silence;
    }
}

void tw_rebuild_note_resume(tw_rebuild *self, const tw_session *session) {
    const int64_t began = atomic_exchange(&self->outage_began[tw_session_number(session)], 0);
    if (began) {
        tw_log(TW_LOG_WARN, "worker %s: restored after %.1f s, by resuming where the connection broke off",
               tw_session_address(session)->text, seconds_since(self, began));
    }
}

static void note_loss(tw_rebuild *self, tw_session *session, const tw_loss *loss) {
    session_record *record = record_of(self, session);
    record->was_lost = true;
    record->cause = placed(session, &loss->cause);
    record->crashes += loss->kind == TW_CRASHED;
    record->away_since = record->away_since ? record->away_since : now(self) - loss->silence;
    // Whatever else goes wrong before all is restored is part of the same event, and gets no warning of its own.
    bool is_news = true;
    TW_FOR_EACH_SESSION(self->setup.devices, other) {
        is_news &= !self->outage_began[tw_session_number(other)];
    }
    tw_log(is_news ? TW_LOG_WARN : TW_LOG_INFO, "worker %s: %s; rebuilding its state",
           tw_session_address(session)->text, record->cause.message);
    _Atomic int64_t *began = &self->outage_began[tw_session_number(session)];
    *began = *began ? *began : record->away_since;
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
        *record_of(self, session) = (session_record){.old_session_id = tw_session_worker(session)->session_id,
                                                     .old_place = tw_session_place(session)};
    } else if (report->refuser == session) {
        record_of(self, session)->lacked_memory = true;
        loss.kind = TW_LOST_CONTACT;
        loss.cause = report->error;
    }
    return loss;
}

void tw_rebuild_take_stock(tw_rebuild *self) {
    // One I/O thread may still be relaying to another session, so all must have ended before any session is emptied.
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        tw_session_join(session);
    }
    bool was_refused = false, has_crashed = false;
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        const tw_loss loss = reset_session(self, session);
        record_of(self, session)->silence = loss.silence;
        record_of(self, session)->is_lost = loss.kind != TW_NOT_LOST;
        if (loss.kind != TW_NOT_LOST) {
            note_loss(self, session, &loss);
        }
        was_refused |= self->has_begun && loss.kind == TW_LOST_CONTACT;
        has_crashed |= loss.kind == TW_CRASHED;
    }
    // A worker that refuses us is tried until the timeout, and does not use up the attempts.
    self->attempts = self->has_begun ? self->attempts + !was_refused : 0;
    self->began_at = self->has_begun ? self->began_at : now(self);
    self->has_begun = true;
    sort_requests(&self->unanswered);
    tw_checkpoints_abandon(self->setup.checkpoints, has_crashed);
    if (was_refused) {
        self->setup.runtime->sleep(REFUSAL_PAUSE);
    }
}

// ---- Finding workers

// Fails every session. This returns false, so that a caller can return its result.
static bool give_up(tw_rebuild *self, tw_session *culprit, const tw_error *cause) {
    tw_error failure;
    tw_session_fail(culprit, cause);
    const bool has_failed = !tw_session_check(culprit, &failure);
    assert(has_failed);
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        tw_session_share_failure(session, &failure);
    }
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        tw_session_close(session);
    }
    drop_unanswered(self);
    return false;
}

static int64_t time_left(const tw_rebuild *self, const session_record *record) {
    return self->setup.settings->timeout - (record->away_since ? now(self) - record->away_since : 0);
}

static bool give_up_waiting(tw_rebuild *self, tw_session *session) {
    tw_error *cause = &record_of(self, session)->cause;
    tw_error_prefix(cause, "not back after %g s (TENSORWIRE_TIMEOUT)%s",
                    (double)self->setup.settings->timeout / (double)TW_SECOND,
                    self->spares.count ? ", and no spare took over" : "");
    return give_up(self, session, cause);
}

static bool is_worth_trying(tw_rebuild *self, tw_session *session, const tw_error *obstacle) {
    const session_record *record = record_of(self, session);
    const tw_restore_report *report = tw_restore_last_report(self->restore);
    const char *why = obstacle->code ? obstacle->message
                      : !tw_journal_is_whole(self->setup.journal)
                          ? "the journal has passed its limit (TENSORWIRE_JOURNAL)"
                      : record->crashes >= MOST_CRASHES        ? "the same commands have failed twice"
                      : self->attempts >= MOST_ATTEMPTS        ? "it keeps being interrupted"
                      : report->error.code && !report->refuser ? report->error.message
                                                               : NULL;
    if (why) {
        tw_error cause;
        tw_error_set(&cause, record->cause.code, "%s; and its state cannot be rebuilt: %s", record->cause.message, why);
        return give_up(self, session, &cause);
    }
    return time_left(self, record) > 0 || give_up_waiting(self, session);
}

// We dial the worker that the session had. Once that has stayed away, every second dial goes to a spare, or to the
// worker that the user named if the session had moved.
static const tw_address *choose_place(tw_rebuild *self, const tw_session *session) {
    session_record *record = record_of(self, session);
    if (!self->spares.count || !record->away_since ||
        now(self) - record->away_since < tw_longest_absence(self->setup.settings) || record->dials++ % 2 == 0) {
        return &record->old_place;
    }
    const bool has_moved = strcmp(record->old_place.text, tw_session_address(session)->text) != 0;
    const size_t spare = self->next_spare++ % (self->spares.count + has_moved);
    return spare < self->spares.count ? &self->spares.addresses[spare] : tw_session_address(session);
}

static bool find_worker(tw_rebuild *self, tw_session *session, const atomic_bool *stopping) {
    const int64_t timeout = self->setup.settings->timeout;
    session_record *record = record_of(self, session);
    while (!*stopping) {
        const tw_address *place = choose_place(self, session);
        const int64_t share = time_left(self, record) / (int64_t)(self->spares.count + 1);
        tw_loss loss = {.kind = TW_LOST_CONTACT, .silence = record->silence};
        if (tw_session_dial(session, place, TW_MIN(TW_MAX(share, SHORTEST_DIAL), TW_REDIAL_TIMEOUT), &loss.cause)) {
            record->silence = timeout - TW_MAX(time_left(self, record), SHORTEST_DIAL);
            return true;
        }
        tw_log(TW_LOG_DEBUG, "cannot reach %s: %s", place->text, loss.cause.message);
        if (!record->was_lost) {
            note_loss(self, session, &loss);
        }
        record->away_since = record->away_since ? record->away_since : now(self);
        if (time_left(self, record) <= 0) {
            return give_up_waiting(self, session);
        }
        self->setup.runtime->sleep(DIAL_PAUSE);
    }
    return false;
}

bool tw_rebuild_find_workers(tw_rebuild *self, const tw_error *obstacle, const atomic_bool *stopping) {
    tw_error failure;
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        if (!tw_session_check(session, &failure)) {
            return give_up(self, session, &failure);
        }
    }
    const bool has_restore_failed = tw_restore_last_report(self->restore)->error.code != 0;
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        const session_record *record = record_of(self, session);
        if ((record->is_lost || (has_restore_failed && record->was_lost)) &&
            !is_worth_trying(self, session, obstacle)) {
            return false;
        }
    }
    // The lost ones come first, so that the others' connections are fresh.
    for (int pass = 0; pass < 2; pass++) {
        TW_FOR_EACH_SESSION(self->setup.devices, session) {
            if (record_of(self, session)->is_lost == (pass == 0) && !find_worker(self, session, stopping)) {
                return false;
            }
        }
    }
    return true;
}

// ---- Restoring

void tw_rebuild_restart(tw_rebuild *self) {
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        tw_session_restart(session, record_of(self, session)->silence);
    }
}

static bool await_devices(const tw_session *session) {
    bool going = true;
    for (uint32_t index = 0; going && index < tw_session_device_count(session); index++) {
        going = tw_queue_wait_unless_halted(tw_session_queue(session, index), (tw_fence){TW_FENCE_ANNOUNCED, 1, NULL});
    }
    return going;
}

bool tw_rebuild_restore(tw_rebuild *self) {
    tw_restore_begin(self->restore);
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        session_record *record = record_of(self, session);
        if (!await_devices(session) ||
            !tw_restore_buffers(self->restore, session,
                                tw_session_worker(session)->session_id == record->old_session_id)) {
            return false;
        }
        record->away_since = record->lacked_memory ? record->away_since : 0;
    }
    tw_route_table_reopen(self->setup.routes);
    return tw_restore_contents(self->restore, &self->unanswered);
}

void tw_rebuild_conclude(tw_rebuild *self) {
    char workers[256] = "";
    int64_t since = self->began_at;
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        const int64_t began = atomic_exchange(&self->outage_began[tw_session_number(session)], 0);
        if (!began) {
            continue;
        }
        const tw_address place = tw_session_place(session), *address = tw_session_address(session);
        const bool is_at_home = strcmp(place.text, address->text) == 0;
        since = TW_MIN(since, began);
        tw_append(workers, sizeof workers, "%sworker %s%s%s", *workers ? ", " : "", address->text,
                  is_at_home ? "" : " on the spare ", is_at_home ? "" : place.text);
        if (tw_session_difference(session)) {
            tw_log(TW_LOG_WARN, "%s has another kind of device or engine than before, so tokens may differ: %s",
                   place.text, tw_session_difference(session));
        }
    }
    const tw_restore_report *report = tw_restore_last_report(self->restore);
    tw_log(TW_LOG_WARN,
           "%s: restored after %.1f s, from %s of weights, %s of a checkpoint and %" PRIu64 " replayed runs", workers,
           seconds_since(self, since), tw_size_text(report->weight_bytes).text, tw_size_text(report->state_bytes).text,
           report->runs);
    self->has_begun = false;
}
