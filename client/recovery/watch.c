#include "client/recovery/watch.h"

#include <signal.h>
#include <string.h>

#include "core/memory.h"
#include "core/text.h"

#define OUTAGE_POLL (100 * TW_MILLISECOND)
#define STOPPING_GRACE (2 * TW_SECOND) // An outage that ends within this lets the program stop in its own way.

struct tw_watch {
    tw_watch_setup setup;
    tw_error obstacle;
    bool is_watching_signals;
    int64_t signalled_at; // or 0
    tw_health health;
};

tw_watch *tw_watch_new(const tw_watch_setup *setup) {
    tw_watch *self = tw_new(tw_watch);
    if (self) {
        self->setup = *setup;
    }
    return self;
}

void tw_watch_set_obstacle(tw_watch *self, const tw_error *obstacle) {
    self->obstacle = *obstacle;
}

const char *tw_watch_obstacle(const tw_watch *self) {
    return self->obstacle.code ? self->obstacle.message : tw_journal_gap(self->setup.journal);
}

// Returns whether the program has waited long enough for its chance to stop. In a chat, Ctrl-C only stops the answer,
// so it does not end a rebuild that is getting on.
static bool watch_signals(tw_watch *self, const tw_health *health, bool has_outage) {
    const tw_application *application = self->setup.application;
    bool has_trouble = has_outage;
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        has_trouble |= tw_bulletin_is_quiet(tw_session_bulletin(session));
    }
    if (has_trouble != self->is_watching_signals) {
        application->watch_signals(self->is_watching_signals = has_trouble);
        self->signalled_at = 0;
    }
    const int seen = has_outage ? application->signal_seen() : 0;
    const int64_t now = self->setup.runtime->now();
    self->signalled_at = seen && !self->signalled_at ? now : self->signalled_at;
    return seen && now >= self->signalled_at + STOPPING_GRACE &&
           (seen == SIGTERM || health->state == TW_STATE(WAITING));
}

// Adds the sessions that are in that state to the detail.
static void describe_outages(const tw_watch *self, Tw__ClientState__State state, tw_health *health) {
    TW_FOR_EACH_SESSION(self->setup.devices, session) {
        const tw_outage outage = tw_outages_get(self->setup.outages, session);
        const bool is_awaited = outage.away_since && !outage.is_answering;
        if (outage.began && is_awaited == (state == TW_STATE(WAITING))) {
            const char *problem = tw_failover_problem(self->setup.failover, session);
            tw_append(health->detail, sizeof health->detail, "%sworker %s: %s%s%s", health->state ? "; " : "",
                      tw_session_address(session)->text, outage.cause.message,
                      *problem ? "; no other worker can take over: " : "", problem);
            health->state = state;
        }
    }
}

static void describe_moves(const tw_watch *self, tw_health *health) {
    TW_FOR_EACH_ACTIVE_SESSION(self->setup.devices, session) {
        const tw_whereabouts where = tw_outages_whereabouts(self->setup.outages, session);
        if (*where.text) {
            tw_append(health->detail, sizeof health->detail, "%sthe work of %s is %s", *health->detail ? "; " : "",
                      tw_session_address(session)->text, where.text);
        }
    }
}

static tw_health find_health(const tw_watch *self) {
    tw_health health = {0};
    describe_outages(self, TW_STATE(WAITING), &health);
    if (!health.state) {
        describe_outages(self, TW_STATE(REBUILDING), &health);
    }
    if (!health.state) {
        const char *obstacle = tw_watch_obstacle(self);
        health.state = obstacle ? TW_STATE(UNPROTECTED) : TW_STATE(SERVING);
        tw_format(health.detail, sizeof health.detail, "%s", obstacle ? obstacle : "");
        describe_moves(self, &health);
    }
    return health;
}

tw_verdict tw_watch_turn(tw_watch *self) {
    const char *from_live =
        self->obstacle.code ? self->obstacle.message : tw_checkpoints_problem(self->setup.checkpoints);
    const tw_failover_news news =
        tw_failover_turn(self->setup.failover, (tw_move_obstacles){tw_watch_obstacle(self), from_live});
    const tw_health health = find_health(self);
    const bool has_outage = health.state == TW_STATE(WAITING) || health.state == TW_STATE(REBUILDING);
    const bool must_give_up = watch_signals(self, &health, has_outage);
    if (health.state != self->health.state || strcmp(health.detail, self->health.detail) != 0) {
        self->health = health;
        self->setup.on_health(self->setup.context, &health);
    }
    const int64_t due = has_outage ? TW_MIN(news.due, self->setup.runtime->now() + OUTAGE_POLL) : news.due;
    return (tw_verdict){due, news.can_replace, news.can_relocate, must_give_up};
}
