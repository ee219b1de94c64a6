#include "client/devices/routes.h"

#include "client/session/trace.h"
#include "core/log.h"
#include "core/memory.h"

#define MOST_BYPASSES 1024 // far more than the devices that llama.cpp takes can have between them

typedef struct {
    uint32_t from, to;
} device_pair;

typedef enum {
    UNUSED,
    REQUESTED,
    DIRECT,
    RELAYED,
} route_state;

typedef enum {
    REQUEST,
    OPENED,
    UNREACHABLE,
} route_event;

struct tw_route_table {
    tw_device_table *devices;
    int64_t timeout;
    atomic_bool has_warned;
    device_pair bypasses[MOST_BYPASSES]; // that have been asked for
    size_t bypass_count;

    tw_mutex lock; // is needed to change a state, but not to read one
    tw_condition changed;
    _Atomic route_state states[TW_MAX_WORKERS + 1][TW_MAX_WORKERS + 1]; // by the numbers of sender and receiver
};

tw_route_table *tw_route_table_new(tw_device_table *devices, const tw_runtime *runtime, int64_t timeout) {
    tw_route_table *self = tw_new(tw_route_table);
    if (self) {
        self->devices = devices;
        self->timeout = timeout;
        self->lock = TW_MUTEX(runtime);
        self->changed = TW_CONDITION(runtime);
    }
    return self;
}

static route_state state_of(const tw_route_table *self, const tw_session *from, const tw_session *to) {
    return self->states[tw_session_number(from)][tw_session_number(to)];
}

static route_state next_state(route_state state, route_event event) {
    if (event == REQUEST) {
        return state == UNUSED ? REQUESTED : state;
    }
    return state == UNUSED ? UNUSED : event == OPENED ? DIRECT : RELAYED;
}

// Returns the state before.
static route_state transition(tw_route_table *self, const tw_session *from, const tw_session *to, route_event event) {
    tw_lock(&self->lock);
    const route_state before = state_of(self, from, to);
    self->states[tw_session_number(from)][tw_session_number(to)] = next_state(before, event);
    tw_broadcast(&self->changed);
    tw_unlock(&self->lock);
    return before;
}

static void post_request(const tw_route_table *self, tw_session *from, const tw_session *to) {
    const tw_worker_info *receiver = tw_session_worker(to);
    Tw__Route request = TW__ROUTE__INIT;
    request.route = tw_session_number(to);
    request.address = (char *)receiver->address_for_peers.text;
    request.token = (ProtobufCBinaryData){TW_TOKEN_BYTES, (uint8_t *)receiver->delivery_token};
    request.timeout_ms = (uint32_t)(self->timeout / TW_MILLISECOND);
    request.sender = tw_session_worker(from)->session_id && receiver->session_id ? tw_session_number(from) : 0;
    tw_session_post(from, &TW_ENVELOPE(ROUTE, route, &request), NULL, 0);
}

// The receiver dials, and nothing waits for the outcome.
static void post_bypass(const tw_route_table *self, device_pair pair) {
    const tw_device_place from = tw_device_table_row(self->devices, pair.from);
    const tw_device_place to = tw_device_table_row(self->devices, pair.to);
    const tw_worker_info *sender = tw_session_worker(from.session);
    if (tw_session_is_dormant(from.session) || tw_session_is_dormant(to.session) || !sender->takes_bypasses ||
        !tw_session_worker(to.session)->takes_bypasses) {
        return;
    }
    Tw__Bypass request = TW__BYPASS__INIT;
    request.address = (char *)sender->address_for_peers.text;
    request.token = (ProtobufCBinaryData){TW_TOKEN_BYTES, (uint8_t *)sender->delivery_token};
    request.route = tw_session_number(to.session);
    request.from_device = from.index;
    request.to_device = to.index;
    tw_session_post(to.session, &TW_ENVELOPE(BYPASS, bypass, &request), NULL, 0);
}

static void request_bypass(tw_route_table *self, device_pair wanted) {
    for (const device_pair *pair = self->bypasses; pair < self->bypasses + self->bypass_count; pair++) {
        if (pair->from == wanted.from && pair->to == wanted.to) {
            return;
        }
    }
    if (self->bypass_count < MOST_BYPASSES) {
        self->bypasses[self->bypass_count++] = wanted;
        post_bypass(self, wanted);
    }
}

void tw_route_table_request(tw_route_table *self, uint32_t from_device, uint32_t to_device) {
    tw_session *from = tw_device_table_row(self->devices, from_device).session;
    const tw_session *to = tw_device_table_row(self->devices, to_device).session;
    if (state_of(self, from, to) == UNUSED && transition(self, from, to, REQUEST) == UNUSED) {
        post_request(self, from, to);
        tw_session_counts(from)->waits++;
    }
    request_bypass(self, (device_pair){from_device, to_device});
}

bool tw_route_table_wait(tw_route_table *self, tw_session *from, tw_session *to, tw_error *error) {
    if (state_of(self, from, to) == REQUESTED) {
        const int64_t start = self->lock.runtime->now();
        tw_device_table_flush(self->devices);
        tw_lock(&self->lock);
        while (state_of(self, from, to) == REQUESTED && tw_session_check(from, error)) {
            tw_wait(&self->changed, &self->lock, TW_NEVER);
        }
        tw_unlock(&self->lock);
        tw_trace_client_wait(tw_session_address(from)->text, start, self->lock.runtime->now());
    }
    return state_of(self, from, to) != REQUESTED;
}

bool tw_route_table_is_direct(tw_route_table *self, const tw_session *from, const tw_session *to) {
    return state_of(self, from, to) == DIRECT;
}

void tw_route_table_reopen(tw_route_table *self) {
    TW_FOR_EACH_ACTIVE_SESSION(self->devices, from) {
        TW_FOR_EACH_ACTIVE_SESSION(self->devices, to) {
            if (state_of(self, from, to) != UNUSED) {
                post_request(self, from, to);
            }
        }
    }
    for (size_t i = 0; i < self->bypass_count; i++) {
        post_bypass(self, self->bypasses[i]);
    }
}

bool tw_route_table_on_route_state(tw_route_table *self, tw_session *from, const Tw__RouteState *state) {
    const tw_session *to = tw_device_table_session(self->devices, state->route);
    if (to && *state->problem) {
        const char *receiver = tw_session_address(to)->text;
        tw_log(atomic_exchange(&self->has_warned, true) ? TW_LOG_INFO : TW_LOG_WARN,
               "worker %s cannot reach worker %s, so activations are relayed through this machine, which is slower; "
               "start %s with --advertise and an address that the other workers can reach (%s)",
               tw_session_address(from)->text, receiver, receiver, state->problem);
    }
    return to && transition(self, from, to, *state->problem ? UNREACHABLE : OPENED) != UNUSED;
}

bool tw_route_table_on_delivery(tw_route_table *self, tw_session *from, const Tw__Envelope *delivery,
                                const uint8_t *payload, size_t payload_size) {
    tw_session *to = tw_device_table_session(self->devices, delivery->delivery->route);
    if (!to || state_of(self, from, to) == UNUSED) {
        return false;
    }
    tw_session_counts(from)->bytes_relayed += payload_size;
    tw_session_post(to, delivery, payload, payload_size);
    return true;
}

// A route that is requested only after this is never reported on, so its copy fails in tw_route_table_wait().
void tw_route_table_on_failure(tw_route_table *self, tw_session *from, const tw_error *failure) {
    tw_lock(&self->lock);
    tw_broadcast(&self->changed);
    tw_unlock(&self->lock);
    TW_FOR_EACH_SESSION(self->devices, to) {
        if (state_of(self, from, to) != UNUSED) {
            tw_session_share_failure(to, failure);
        }
    }
}
