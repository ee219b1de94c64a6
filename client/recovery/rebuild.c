#include "client/recovery/rebuild.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "client/link/copy.h"
#include "client/link/greeting.h"
#include "client/link/pump.h"
#include "client/recovery/checkpoint.h"
#include "client/recovery/journal.h"
#include "client/recovery/restore.h"
#include "client/worker_list.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"

// A graph that crashes an executor is in the journal, so it comes again. One that gets it killed for memory looks like
// any other interruption, and has more tries.
#define MOST_CRASHES 2
#define MOST_ATTEMPTS 10

#define SHORTEST_DIAL (300 * TW_MILLISECOND)
#define DIAL_PAUSE (50 * TW_MILLISECOND)
#define REFUSAL_PAUSE (300 * TW_MILLISECOND)

// A link's part in the rebuild.
typedef struct {
    uint64_t old_session;
    tw_address old_place;
    bool was_lost;
    bool was_refused; // memory, so it is not known to have enough until all is restored
    int crashes;
    int64_t away_since; // 0 while its worker is there and willing
    tw_error cause;
    size_t turn;
} standing;

static const tw_settings *settings;
static tw_worker_list spares;
static size_t next_spare;

static struct {
    bool has_begun;
    int64_t began_at;
    int attempts;
    tw_list owed;
    tw_restoration restoration;
    standing standings[TW_MAX_WORKERS + 1];
} self;

#define FOR_EACH_LINK(name)                                                                                            \
    for (tw_link * (name) = tw_link_by_number(1); (name); (name) = tw_link_by_number((name)->number + 1))

bool tw_rebuild_prepare(const tw_settings *chosen, tw_error *error) {
    settings = chosen;
    return !settings->spares || tw_worker_list_add(&spares, settings->spares, error) ||
           tw_fail_within(error, "TENSORWIRE_SPARES");
}

// ---- Taking stock

// A merge sort by serial.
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
        tw_list_push(list, tw_list_pop(&halves[!left || (right && right->serial < left->serial)]));
    }
}

static void note_loss(tw_link *link) {
    standing *own = &self.standings[link->number];
    own->was_lost = true;
    own->cause = link->loss_cause;
    own->crashes += link->loss == TW_CRASHED;
    own->away_since = own->away_since ? own->away_since : tw_now() - link->silence;
    // Whatever else goes wrong before all is restored is part of the same event.
    bool is_news = true;
    FOR_EACH_LINK(other) {
        is_news &= !other->troubled_at;
    }
    tw_log(is_news ? TW_LOG_WARN : TW_LOG_INFO, "worker %s: %s; rebuilding its state", link->address.text,
           own->cause.message);
    link->troubled_at = link->troubled_at ? link->troubled_at : own->away_since;
}

void tw_rebuild_take_stock(void) {
    FOR_EACH_LINK(link) {
        tw_link_join_pump(link);
    }
    bool was_refused = false, has_crashed = false;
    tw_link *refuser = self.has_begun ? self.restoration.refuser : NULL;
    if (refuser) {
        refuser->loss = TW_LOST_CONTACT;
        refuser->loss_cause = self.restoration.error;
        self.standings[refuser->number].was_refused = true;
    }
    FOR_EACH_LINK(link) {
        if (!self.has_begun) {
            self.standings[link->number] = (standing){.old_session = link->session, .old_place = link->place};
        }
        if (link->loss != TW_NOT_LOST) {
            note_loss(link);
        }
        was_refused |= self.has_begun && link->loss == TW_LOST_CONTACT;
        has_crashed |= link->loss == TW_CRASHED;
        tw_pump_empty(link, &self.owed);
    }
    self.began_at = self.has_begun ? self.began_at : tw_now();
    self.attempts = self.has_begun ? self.attempts + !was_refused : 0;
    self.has_begun = true;
    sort_requests(&self.owed);
    tw_checkpoint_abandon(has_crashed);
    tw_sleep(was_refused ? REFUSAL_PAUSE : 0);
}

// ---- Finding workers

static bool give_up(tw_link *culprit, const tw_error *cause) {
    tw_error failure;
    tw_link_fail(culprit, cause);
    const bool has_failed = !tw_link_check(culprit, &failure);
    assert(has_failed);
    FOR_EACH_LINK(link) {
        tw_link_share_failure(link, &failure);
    }
    FOR_EACH_LINK(link) {
        tw_pump_close(link);
    }
    while (self.owed.count) {
        tw_request_release(tw_list_pop(&self.owed));
    }
    return false;
}

static int64_t time_left(const standing *own) {
    return own->away_since ? own->away_since + settings->timeout - tw_now() : settings->timeout;
}

static bool give_up_waiting(tw_link *link) {
    tw_error *cause = &self.standings[link->number].cause;
    tw_error_prefix(cause, "not back after %g s (TENSORWIRE_TIMEOUT)%s", (double)settings->timeout / (double)TW_SECOND,
                    spares.count ? ", and no spare took over" : "");
    return give_up(link, cause);
}

static bool is_worth_trying(tw_link *link, const tw_error *obstacle) {
    const standing *own = &self.standings[link->number];
    const char *why = obstacle->code                   ? obstacle->message
                      : !tw_journal_is_whole()         ? "the journal has passed its limit (TENSORWIRE_JOURNAL)"
                      : own->crashes >= MOST_CRASHES   ? "the same commands have failed twice"
                      : self.attempts >= MOST_ATTEMPTS ? "it keeps being interrupted"
                      : self.restoration.error.code && !self.restoration.refuser ? self.restoration.error.message
                                                                                 : NULL;
    if (why) {
        tw_error cause;
        tw_error_set(&cause, own->cause.code, "%s; and its state cannot be rebuilt: %s", own->cause.message, why);
        return give_up(link, &cause);
    }
    return time_left(own) > 0 || give_up_waiting(link);
}

// The worker that it was; and once that has stayed away, in turns with it each spare, and the one that the user named.
static const tw_address *choose_place(const tw_link *link, standing *own) {
    if (!spares.count || !own->away_since || tw_now() - own->away_since < tw_longest_absence(settings) ||
        own->turn++ % 2 == 0) {
        return &own->old_place;
    }
    const bool has_moved = strcmp(own->old_place.text, link->address.text) != 0;
    const size_t spare = next_spare++ % (spares.count + has_moved);
    return spare < spares.count ? &spares.addresses[spare] : &link->address;
}

static bool find_worker(tw_link *link, const _Atomic bool *stopping) {
    standing *own = &self.standings[link->number];
    while (!*stopping) {
        const tw_address *place = choose_place(link, own);
        const int64_t share = time_left(own) / (int64_t)(spares.count + 1);
        tw_error cause;
        if (tw_dial(link, place, TW_MIN(TW_MAX(share, SHORTEST_DIAL), TW_REDIAL_TIMEOUT), &cause)) {
            link->silence = TW_MIN(settings->timeout - time_left(own), settings->timeout - SHORTEST_DIAL);
            return true;
        }
        tw_log(TW_LOG_DEBUG, "cannot reach %s: %s", place->text, cause.message);
        if (!own->was_lost) {
            link->loss_cause = cause;
            note_loss(link);
        }
        own->away_since = own->away_since ? own->away_since : tw_now();
        if (time_left(own) <= 0) {
            return give_up_waiting(link);
        }
        tw_sleep(DIAL_PAUSE);
    }
    return false;
}

bool tw_rebuild_find_workers(const tw_error *obstacle, const _Atomic bool *stopping) {
    tw_error failure;
    FOR_EACH_LINK(link) {
        if (!tw_link_check(link, &failure)) {
            return give_up(link, &failure);
        }
    }
    FOR_EACH_LINK(link) {
        const bool is_suspect =
            link->loss != TW_NOT_LOST || (self.restoration.error.code && self.standings[link->number].was_lost);
        if (is_suspect && !is_worth_trying(link, obstacle)) {
            return false;
        }
    }
    // The lost ones come first, so that the others' connections are fresh.
    for (int pass = 0; pass < 2; pass++) {
        FOR_EACH_LINK(link) {
            if ((link->loss == TW_NOT_LOST) == pass && !find_worker(link, stopping)) {
                return false;
            }
        }
    }
    return true;
}

// ---- Restoring

static bool await_devices(tw_link *link) {
    bool going = true;
    for (size_t device = 0; going && device < link->stream_count; device++) {
        going = tw_link_wait_unless_halted(link, &link->streams[device]->announced, 1);
    }
    return going;
}

bool tw_rebuild_restore(void) {
    self.restoration = (tw_restoration){.owed = &self.owed};
    FOR_EACH_LINK(link) {
        tw_error error;
        link->loss = TW_NOT_LOST;
        if (!tw_link_start_pump(link, &error)) {
            tw_link_fail(link, &error);
        }
    }
    FOR_EACH_LINK(link) {
        standing *own = &self.standings[link->number];
        if (!await_devices(link) || !tw_restore_buffers(&self.restoration, link, link->session == own->old_session)) {
            return false;
        }
        own->away_since = own->was_refused ? own->away_since : 0;
    }
    FOR_EACH_LINK(link) {
        tw_copy_reopen_routes(link);
    }
    return tw_restore_contents(&self.restoration);
}

void tw_rebuild_conclude(void) {
    char workers[256] = "";
    int64_t since = self.began_at;
    FOR_EACH_LINK(link) {
        assert(link->has_pump);
        const bool is_at_home = strcmp(link->place.text, link->address.text) == 0;
        if (link->troubled_at) {
            since = TW_MIN(since, link->troubled_at);
            tw_append(workers, sizeof workers, "%sworker %s%s%s", *workers ? ", " : "", link->address.text,
                      is_at_home ? "" : " on the spare ", is_at_home ? "" : link->place.text);
        }
        for (size_t device = 0; link->troubled_at && device < link->stream_count; device++) {
            if (link->streams[device]->is_another_model) {
                tw_log(TW_LOG_WARN, "%s has another kind of device or engine than before, so tokens may differ",
                       link->place.text);
                break;
            }
        }
        link->troubled_at = 0;
    }
    const tw_restoration *done = &self.restoration;
    tw_log(TW_LOG_WARN,
           "%s: restored after %.1f s, from %s of weights, %s of a checkpoint and %" PRIu64 " replayed runs", workers,
           (double)(tw_now() - since) / (double)TW_SECOND, tw_size_text(done->weight_bytes).text,
           tw_size_text(done->state_bytes).text, done->runs);
    self.has_begun = false;
}
