#include "worker/front/outgoing_bypasses.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "core/log.h"
#include "core/memory.h"

// These two count heartbeat intervals. An acknowledgement may wait for up to one at each end.
#define PATIENCE 3
#define LONGEST_PAUSE 128

#define MOST_KEPT_BYTES (32 * TW_MIB)

typedef struct {
    tw_item item;
    tw_record record;
    uint64_t tick;   // at which it was made
    uint8_t bytes[]; // as in the ring
} copy;

typedef struct {
    tw_bypass_offer offer; // It has a descriptor until the executor has been given that.
    uint64_t attempt;
    uint64_t admitted_at; // These three count ticks.
    uint64_t paused_until;
    uint64_t pause;

    tw_list copies;
    uint64_t forgotten; // the number of the delivery before the first copy
    size_t overdue;     // So many of the first copies are to take the route.
} bypass;

struct tw_outgoing_bypasses {
    tw_executor *executor;
    tw_routes *routes;
    bypass all[TW_MAX_BYPASSES];
    size_t count;
    uint64_t ticks;
    uint64_t kept_bytes;
    uint64_t unheard_bytes; // that have been copied since the heartbeats were last looked at
};

tw_outgoing_bypasses *tw_outgoing_bypasses_new(tw_executor *executor, tw_routes *routes) {
    tw_outgoing_bypasses *self = tw_new(tw_outgoing_bypasses);
    if (self) {
        self->executor = executor;
        self->routes = routes;
    }
    return self;
}

// ---- Opening

static void close_connection(bypass *self) {
    if (self->offer.fd >= 0) {
        close(self->offer.fd);
        self->offer.fd = -1;
    }
}

static bypass *find_or_add(tw_outgoing_bypasses *self, const Tw__Bypass *request) {
    for (bypass *one = self->all; one < self->all + self->count; one++) {
        if (one->offer.route == request->route && one->offer.target_index == request->index) {
            return one;
        }
    }
    if (self->count == TW_MAX_BYPASSES) {
        return NULL;
    }
    self->all[self->count] = (bypass){.offer = {.device = request->from_device,
                                                .index = (uint32_t)self->count,
                                                .is_outgoing = true,
                                                .route = request->route,
                                                .target_device = request->to_device,
                                                .target_index = request->index,
                                                .fd = -1}};
    return &self->all[self->count++];
}

// If the connection has ended meanwhile, `fd` may already be another's. Nothing is ever sent on it then, because the
// receiver gets no echo, and so never reports that attempt as open.
bool tw_outgoing_bypasses_admit(tw_outgoing_bypasses *self, const Tw__Bypass *request, int fd) {
    const bool is_sound = request->key.len == TW_SEAL_KEY_BYTES && request->index < TW_MAX_BYPASSES &&
                          tw_executor_check_device(self->executor, request->from_device, &(tw_error){0});
    bypass *admitted = is_sound ? find_or_add(self, request) : NULL;
    if (!admitted || request->attempt <= admitted->attempt) {
        return false;
    }
    close_connection(admitted);
    admitted->attempt = request->attempt;
    admitted->admitted_at = self->ticks;
    memcpy(admitted->offer.key, request->key.data, TW_SEAL_KEY_BYTES);
    return (admitted->offer.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) >= 0;
}

// ---- Copies

static uint64_t cost_of(const tw_record *record) {
    return tw_cost(record->envelope_size, record->payload_size);
}

bool tw_outgoing_bypasses_have_room(const tw_outgoing_bypasses *self) {
    return self->kept_bytes < MOST_KEPT_BYTES;
}

bool tw_outgoing_bypasses_keep(tw_outgoing_bypasses *self, const tw_record *record, const uint8_t *payload,
                               tw_error *error) {
    if (record->bypass > self->count || record->number != self->all[record->bypass - 1].offer.route) {
        return tw_fail(error, TW_INVALID, "the executor names a bypass that it was never given");
    }
    const size_t size = (size_t)record->payload_size + record->envelope_size;
    copy *kept = tw_alloc(sizeof *kept + size);
    if (!kept) {
        return tw_fail_memory(error);
    }
    *kept = (copy){.record = *record, .tick = self->ticks};
    kept->record.bypass = 0;
    memcpy(kept->bytes, payload, size);
    tw_list_push(&self->all[record->bypass - 1].copies, &kept->item);
    self->kept_bytes += cost_of(record);
    self->unheard_bytes += cost_of(record);
    return true;
}

static void forget_first(tw_outgoing_bypasses *self, bypass *one) {
    copy *first = tw_list_pop(&one->copies);
    self->kept_bytes -= cost_of(&first->record);
    one->forgotten++;
    one->overdue -= one->overdue > 0;
    free(first);
}

// ---- Tending

static void follow_report(tw_outgoing_bypasses *self, bypass *one) {
    const tw_bypass_report *report = tw_routes_hear_bypasses(self->routes, one->offer.route);
    const uint32_t index = one->offer.target_index;
    if (!report || index >= report->count) {
        return;
    }
    if (one->offer.fd >= 0 && report->attempts[index] == one->attempt &&
        tw_executor_offer_bypass(self->executor, &one->offer)) {
        close_connection(one);
    }
    while (one->copies.count && one->forgotten < report->accepted[index]) {
        one->pause = 0;
        forget_first(self, one);
    }
}

static void check_progress(tw_outgoing_bypasses *self, bypass *one) {
    const copy *first = tw_list_first(&one->copies);
    if (first && !one->overdue && (self->ticks - first->tick > PATIENCE || !tw_outgoing_bypasses_have_room(self))) {
        tw_log(TW_LOG_DEBUG, "%zu deliveries on a bypass are overdue, and take the route", one->copies.count);
        one->overdue = one->copies.count;
        one->pause = TW_MIN(TW_MAX(2 * one->pause, 1), LONGEST_PAUSE);
        one->paused_until = self->ticks + one->pause;
    }
    atomic_store_explicit(&tw_executor_bypass_page(self->executor)->is_paused[one->offer.index],
                          one->overdue || self->ticks < one->paused_until, memory_order_relaxed);
}

// Forwarding may end the session, which drops all bypasses, so this holds on to nothing across it.
static void send_overdue(tw_outgoing_bypasses *self, bypass *one, tw_forwarder *forward, void *context) {
    for (const copy *first; one->overdue && (first = tw_list_first(&one->copies));) {
        const tw_record record = first->record;
        if (!forward(context, &record, first->bytes) || !one->overdue) {
            return;
        }
        forget_first(self, one);
    }
}

bool tw_outgoing_bypasses_tend(tw_outgoing_bypasses *self, bool tick, tw_forwarder *forward, void *context) {
    self->ticks += tick;
    const bool wants_reports = tick || self->unheard_bytes >= TW_BYPASS_UNACKNOWLEDGED_BYTES;
    self->unheard_bytes = wants_reports ? 0 : self->unheard_bytes;
    bool is_waiting = false;
    for (bypass *one = self->all; one < self->all + self->count; one++) {
        if (wants_reports || one->offer.fd >= 0) {
            follow_report(self, one);
        }
        check_progress(self, one);
        send_overdue(self, one, forward, context);
        is_waiting |= one->overdue || (one->offer.fd >= 0 && self->ticks - one->admitted_at <= 1);
    }
    return is_waiting;
}

void tw_outgoing_bypasses_drop(tw_outgoing_bypasses *self) {
    for (; self->count; self->count--) {
        bypass *one = &self->all[self->count - 1];
        close_connection(one);
        while (one->copies.count) {
            forget_first(self, one);
        }
    }
}
