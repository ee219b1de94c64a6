#include "worker/front/incoming_bypasses.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#include "core/log.h"
#include "core/memory.h"
#include "worker/front/route.h"

#define LONGEST_REST 256 // heartbeat intervals
#define MOST_DROPPED (4 * (size_t)TW_MAX_BYPASSES)

typedef enum {
    DIALLING,
    OPEN,
    RESTING,
} bypass_state;

typedef struct {
    tw_item item;
    const tw_front_context *context;
    int wake_fd;
    tw_address address;
    uint8_t token[TW_TOKEN_BYTES];
    Tw__Bypass request;
    bypass_state state;
    uint32_t rest, rest_left; // in heartbeat intervals
    pthread_t dialler;

    // The dialler's, until it has `dialled`. The offer has a descriptor if it has succeeded.
    atomic_bool dialled;
    tw_bypass_offer offer;
    tw_error problem;
} bypass;

struct tw_incoming_bypasses {
    tw_front_context *context;
    tw_executor *executor;
    bypass *all[TW_MAX_BYPASSES];
    size_t count;
    tw_list dropped;         // but still dialling
    uint64_t counted_bytes;  // in the worker's tally
    uint64_t reported_bytes; // when the senders last had a heartbeat for that reason
};

tw_incoming_bypasses *tw_incoming_bypasses_new(tw_front_context *context, tw_executor *executor) {
    tw_incoming_bypasses *self = tw_new(tw_incoming_bypasses);
    if (self) {
        self->context = context;
        self->executor = executor;
    }
    return self;
}

// ---- Dialling

static bool greet(bypass *self, tw_connection *connection, tw_error *error) {
    tw_arena arena = {0};
    const bool is_echoed =
        tw_greet_worker(self->context, connection, &TW_ENVELOPE(BYPASS, bypass, &self->request), &arena, error) != NULL;
    tw_arena_free(&arena);
    return is_echoed;
}

static void *dial(void *argument) {
    bypass *self = argument;
    const tw_front_context *context = self->context;
    tw_error *error = &self->problem;
    tw_connection connection = {0};
    if (tw_random_bytes(self->offer.key, sizeof self->offer.key, error) &&
        tw_connection_open(&connection, context->route_context, &self->address, &context->keyring, 0, TW_DIAL_TIMEOUT,
                           error) &&
        greet(self, &connection, error)) {
        self->offer.fd = tw_connection_detach(&connection, error);
    }
    tw_connection_close(&connection);
    self->dialled = true;
    eventfd_write(self->wake_fd, 1);
    return NULL;
}

static void close_connection(bypass *self) {
    if (self->offer.fd >= 0) {
        tw_hang_up_bypass(self->offer.fd);
        self->offer.fd = -1;
    }
}

static void rest(bypass *self) {
    close_connection(self);
    self->state = RESTING;
    self->rest_left = self->rest = TW_MIN(TW_MAX(2 * self->rest, 1), LONGEST_REST);
}

static void start_dialling(bypass *self) {
    self->dialled = false;
    self->request.attempt++;
    self->state = DIALLING;
    if (!self->context->runtime->start(&self->dialler, "bypass-dialler", dial, self, &self->problem)) {
        rest(self);
    }
}

static void finish_dialling(tw_incoming_bypasses *owner, bypass *self) {
    self->context->runtime->join(self->dialler, NULL);
    if (self->offer.fd >= 0 && (tw_executor_offer_bypass(owner->executor, &self->offer) ||
                                tw_fail(&self->problem, TW_EXHAUSTED, "the executor cannot take it"))) {
        self->state = OPEN;
        return;
    }
    tw_log(self->request.attempt == 1 ? TW_LOG_INFO : TW_LOG_DEBUG,
           "activations from worker %s take a little longer, because no bypass to it can be opened: %s",
           self->address.text, self->problem.message);
    rest(self);
}

bool tw_incoming_bypasses_open(tw_incoming_bypasses *self, const Tw__Bypass *request, tw_error *error) {
    tw_address address;
    if (!tw_address_parse(&address, request->address, TW_DEFAULT_PORT, error) ||
        !tw_executor_check_device(self->executor, request->to_device, error)) {
        return false;
    }
    if (request->token.len != TW_TOKEN_BYTES) {
        return tw_fail(error, TW_INVALID, "a bypass's token must have %d bytes", TW_TOKEN_BYTES);
    }
    if (self->count == TW_MAX_BYPASSES || self->dropped.count > MOST_DROPPED) {
        return true;
    }
    bypass *added = tw_new(bypass);
    if (!added) {
        return tw_fail_memory(error);
    }
    added->context = self->context;
    added->wake_fd = tw_executor_wake_fd(self->executor);
    added->address = address;
    added->offer = (tw_bypass_offer){.device = request->to_device, .index = (uint32_t)self->count, .fd = -1};
    tw__bypass__init(&added->request);
    added->request.token =
        (ProtobufCBinaryData){TW_TOKEN_BYTES, memcpy(added->token, request->token.data, TW_TOKEN_BYTES)};
    added->request.route = request->route;
    added->request.from_device = request->from_device;
    added->request.to_device = request->to_device;
    added->request.index = added->offer.index;
    added->request.key = (ProtobufCBinaryData){sizeof added->offer.key, added->offer.key};
    self->all[self->count++] = added;
    start_dialling(added);
    return true;
}

// ---- Tending

static bool is_busy(const bypass *self) {
    return self->state == DIALLING && !self->dialled;
}

static void free_dropped(tw_incoming_bypasses *self) {
    for (size_t left = self->dropped.count; left; left--) {
        bypass *dropped = tw_list_pop(&self->dropped);
        if (is_busy(dropped)) {
            tw_list_push(&self->dropped, &dropped->item);
            continue;
        }
        if (dropped->state == DIALLING) {
            self->context->runtime->join(dropped->dialler, NULL);
        }
        close_connection(dropped);
        free(dropped);
    }
}

static bool has_ended(const bypass *self) {
    return poll(&(struct pollfd){self->offer.fd, POLLRDHUP, 0}, 1, 0) > 0;
}

// Each interval for which a connection holds shortens the next rest.
static void check(bypass *self) {
    if (self->state == OPEN && has_ended(self)) {
        rest(self);
    } else if (self->state == OPEN) {
        self->rest /= 2;
    } else if (self->state == RESTING && --self->rest_left == 0) {
        start_dialling(self);
    }
}

bool tw_incoming_bypasses_tend(tw_incoming_bypasses *self, bool tick) {
    free_dropped(self);
    bool has_news = false;
    for (size_t index = 0; index < self->count; index++) {
        bypass *one = self->all[index];
        if (one->state == DIALLING && one->dialled) {
            finish_dialling(self, one);
            has_news |= one->state == OPEN;
        } else if (tick) {
            check(one);
        }
    }
    const uint64_t bytes = tw_executor_bypass_page(self->executor)->received_bytes;
    self->context->tally.received_bytes += bytes - self->counted_bytes;
    self->counted_bytes = bytes;
    has_news |= bytes - self->reported_bytes >= TW_BYPASS_UNACKNOWLEDGED_BYTES;
    self->reported_bytes = has_news ? bytes : self->reported_bytes;
    return has_news;
}

void tw_incoming_bypasses_report(const tw_incoming_bypasses *self, tw_bypass_report *report) {
    const tw_bypass_page *page = tw_executor_bypass_page(self->executor);
    for (report->count = 0; report->count < self->count; report->count++) {
        const bypass *one = self->all[report->count];
        report->attempts[report->count] = one->state == OPEN ? one->request.attempt : 0;
        report->accepted[report->count] = page->queues[one->request.to_device].accepted[report->count];
    }
}

void tw_incoming_bypasses_drop(tw_incoming_bypasses *self) {
    while (self->count) {
        tw_list_push(&self->dropped, &self->all[--self->count]->item);
    }
    free_dropped(self);
}

bool tw_incoming_bypasses_are_busy(const tw_incoming_bypasses *self) {
    return self->dropped.count;
}
