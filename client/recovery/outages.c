#include "client/recovery/outages.h"

#include <string.h>

#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"

#define AND_NOW "; and now: "

struct tw_outages {
    const tw_worker_list *spares;
    tw_mutex lock;
    size_t count;
    tw_outage by_session[TW_MAX_WORKERS + 1];
};

tw_outages *tw_outages_new(const tw_runtime *runtime, const tw_worker_list *spares) {
    tw_outages *self = tw_new(tw_outages);
    if (self) {
        self->spares = spares;
        self->lock = TW_MUTEX(runtime);
    }
    return self;
}

static tw_outage *lock_outage(tw_outages *self, const tw_session *session) {
    tw_lock(&self->lock);
    return &self->by_session[tw_session_number(session)];
}

tw_outage tw_outages_get(tw_outages *self, const tw_session *session) {
    const tw_outage outage = *lock_outage(self, session);
    tw_unlock(&self->lock);
    return outage;
}

tw_whereabouts tw_outages_whereabouts(const tw_outages *self, tw_session *session) {
    const tw_address place = tw_session_place(session);
    tw_whereabouts where = {""};
    if (!tw_address_equals(&place, tw_session_address(session))) {
        tw_format(where.text, sizeof where.text, "on %s%s",
                  tw_worker_list_has(self->spares, &place) ? "the spare " : "", place.text);
    }
    return where;
}

// Returns the outage as it is now. `earlier` gets how many outages there were before.
static tw_outage note(tw_outages *self, tw_session *session, const tw_loss *loss, size_t *earlier, bool *is_new) {
    const tw_whereabouts where = tw_outages_whereabouts(self, session);
    tw_outage *outage = lock_outage(self, session);
    *earlier = self->count;
    *is_new = !outage->began;
    self->count += *is_new;
    outage->away_since = outage->away_since ? outage->away_since : self->lock.runtime->now() - loss->silence;
    outage->began = outage->began ? outage->began : outage->away_since;
    outage->is_answering = false;
    outage->is_drained = loss->is_drained;
    outage->has_own_fault |= !loss->is_route;
    outage->cause = loss->cause;
    if (*where.text) {
        tw_error_prefix(&outage->cause, "%s", where.text);
    }
    const tw_outage noted = *outage;
    tw_unlock(&self->lock);
    return noted;
}

void tw_outages_note_disconnect(tw_outages *self, tw_session *session, const tw_error *cause, int64_t silence) {
    size_t earlier;
    bool is_new;
    const tw_outage outage = note(self, session, &(tw_loss){.cause = *cause, .silence = silence}, &earlier, &is_new);
    if (is_new) {
        tw_log(TW_LOG_WARN, "worker %s: %s; waiting for it to come back", tw_session_address(session)->text,
               outage.cause.message);
    }
}

// Whatever else goes wrong before all is restored is part of the same event, and gets no warning of its own.
void tw_outages_note_loss(tw_outages *self, tw_session *session, const tw_loss *loss) {
    size_t earlier;
    bool is_new;
    const tw_outage outage = note(self, session, loss, &earlier, &is_new);
    tw_log(earlier ? TW_LOG_INFO : TW_LOG_WARN, "worker %s: %s; rebuilding its state",
           tw_session_address(session)->text, outage.cause.message);
}

static void forget_failed_dial(tw_error *cause) {
    char *added = strstr(cause->message, AND_NOW);
    if (added) {
        *added = '\0';
    }
}

void tw_outages_note_failed_dial(tw_outages *self, const tw_session *session, const tw_error *trouble) {
    tw_error *cause = &lock_outage(self, session)->cause;
    if (!strstr(cause->message, trouble->message)) {
        forget_failed_dial(cause);
        tw_append(cause->message, sizeof cause->message, AND_NOW "%s", trouble->message);
    }
    tw_unlock(&self->lock);
}

void tw_outages_note_answer(tw_outages *self, const tw_session *session) {
    tw_outage *outage = lock_outage(self, session);
    outage->is_answering = true;
    forget_failed_dial(&outage->cause);
    tw_unlock(&self->lock);
}

void tw_outages_note_return(tw_outages *self, const tw_session *session) {
    lock_outage(self, session)->away_since = 0;
    tw_unlock(&self->lock);
}

int64_t tw_outages_end(tw_outages *self, const tw_session *session) {
    tw_outage *outage = lock_outage(self, session);
    const int64_t began = outage->began;
    self->count -= began != 0;
    *outage = (tw_outage){0};
    tw_unlock(&self->lock);
    return began;
}
