#include "worker/front/route.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>

#include "core/log.h"
#include "core/memory.h"
#include "proto/backlog.h"

#define DIAL_TIMEOUT (3 * TW_SECOND)
#define QUEUED_MESSAGES 16

struct tw_route {
    tw_item item;
    void *context;
    const tw_keyring *keyring;
    int wake_fd;
    tw_address address;
    uint8_t token[TW_TOKEN_BYTES];
    uint32_t sender;
    int64_t timeout;

    tw_route_state state;
    int64_t silence;
    tw_backlog backlog;
    tw_error problem;
    bool has_dialler;
    pthread_t dialler;

    // The dialler's, until it has `dialled`.
    _Atomic bool dialled;
    uint64_t attempt;
    tw_connection connection;
    tw_arena arena;
    uint64_t received;
    tw_error refusal;
};

// ---- Dialling

// The address may lead to some other worker from here, as "localhost" does; only the right one knows the token.
static bool find_session(tw_route *route, tw_error *error) {
    Tw__Probe probe = TW__PROBE__INIT;
    probe.token = (ProtobufCBinaryData){TW_TOKEN_BYTES, route->token};
    probe.sender = route->sender;
    probe.attempt = ++route->attempt;
    zmq_pollitem_t items[] = {{.socket = route->connection.socket, .events = ZMQ_POLLIN},
                              {.socket = route->connection.monitor, .events = ZMQ_POLLIN}};
    tw_frames frames;
    tw_frames_init(&frames);
    const bool answered = tw_send(route->connection.socket, &TW_ENVELOPE(PROBE, probe, &probe), NULL, 0) &&
                          zmq_poll(items, TW_COUNT(items), DIAL_TIMEOUT / TW_MILLISECOND) > 0 &&
                          tw_frames_receive(&frames, route->connection.socket);
    const Tw__Envelope *echo = answered ? tw_frames_decode(&frames, &route->arena, error) : NULL;
    tw_frames_close(&frames);
    if (echo && echo->body_case == TW__ENVELOPE__BODY_PROBE) {
        route->received = echo->probe->received;
        return true;
    }
    return answered ? tw_fail(error, TW_INVALID, "from there, that address leads to another worker")
                    : tw_fail(error, TW_UNAVAILABLE, "no answer");
}

static void *dial(void *argument) {
    tw_route *route = argument;
    if (!tw_connection_open(&route->connection, route->context, &route->address, route->keyring, QUEUED_MESSAGES,
                            DIAL_TIMEOUT, &route->refusal) ||
        !find_session(route, &route->refusal)) {
        tw_connection_close(&route->connection);
    }
    route->dialled = true;
    eventfd_write(route->wake_fd, 1);
    return NULL;
}

static bool start_dialling(tw_route *route) {
    route->dialled = false;
    errno = pthread_create(&route->dialler, NULL, dial, route);
    route->has_dialler = errno == 0;
    return route->has_dialler;
}

static void finish_dialling(tw_route *route) {
    pthread_join(route->dialler, NULL);
    route->has_dialler = false;
    if (route->state == TW_ROUTE_BROKEN) {
        return;
    }
    if (route->connection.socket && tw_backlog_resume(&route->backlog, route->received, &route->refusal)) {
        if (route->state == TW_ROUTE_MENDING) {
            tw_log(TW_LOG_INFO, "reconnected to worker %s", route->address.text);
        }
        route->state = TW_ROUTE_OPEN;
        route->silence = 0;
    } else if (route->state == TW_ROUTE_DIALLING) {
        route->problem = route->refusal;
        tw_error_prefix(&route->problem, "%s", route->address.text);
        route->state = TW_ROUTE_BROKEN;
    } else if (route->refusal.code == TW_INVALID) {
        route->state = TW_ROUTE_BROKEN; // the session there is gone
    }
}

bool tw_route_start(tw_route **route, void *context, const tw_keyring *keyring, const Tw__Route *request, int wake_fd,
                    tw_error *error) {
    tw_address address;
    if (!tw_address_parse(&address, request->address, TW_DEFAULT_PORT, error)) {
        return false;
    }
    if (request->token.len != TW_TOKEN_BYTES) {
        return tw_fail(error, TW_INVALID, "a route's token must have %d bytes", TW_TOKEN_BYTES);
    }
    tw_route *self = tw_new(tw_route);
    if (!self) {
        return tw_fail_memory(error);
    }
    *self = (tw_route){.context = context, .keyring = keyring, .wake_fd = wake_fd, .address = address};
    self->sender = request->sender;
    self->backlog.keeps = request->sender != 0;
    self->timeout = request->timeout_ms * TW_MILLISECOND;
    memcpy(self->token, request->token.data, TW_TOKEN_BYTES);
    if (!start_dialling(self)) {
        tw_error_set_errno(error, "cannot start a thread");
        free(self);
        return false;
    }
    *route = self;
    return true;
}

bool tw_route_is_busy(const tw_route *route) {
    return route->has_dialler && !route->dialled;
}

void tw_route_free(tw_route *route) {
    assert(!tw_route_is_busy(route));
    if (route->has_dialler) {
        pthread_join(route->dialler, NULL);
    }
    tw_connection_close(&route->connection);
    tw_backlog_clear(&route->backlog);
    tw_arena_free(&route->arena);
    free(route);
}

// ---- Carrying

static void flush(tw_route *route) {
    while (route->state == TW_ROUTE_OPEN && route->backlog.unsent_count &&
           tw_backlog_send(&route->backlog, route->connection.socket, 0)) {
    }
}

tw_route_state tw_route_tend(tw_route *route) {
    if (route->has_dialler && route->dialled) {
        finish_dialling(route);
    }
    flush(route);
    return route->state;
}

static void take_heartbeats(tw_route *route) {
    tw_frames frames;
    tw_frames_init(&frames);
    for (int taken = 0; taken < QUEUED_MESSAGES && route->state == TW_ROUTE_OPEN &&
                        tw_frames_receive(&frames, route->connection.socket);
         taken++) {
        route->silence = 0;
        const Tw__Envelope *envelope = route->sender ? tw_frames_decode(&frames, &route->arena, &route->problem) : NULL;
        if (envelope && envelope->body_case == TW__ENVELOPE__BODY_HEARTBEAT &&
            !tw_backlog_acknowledge(&route->backlog, envelope->heartbeat->received, &route->problem)) {
            tw_error_prefix(&route->problem, "worker %s", route->address.text);
            route->state = TW_ROUTE_BROKEN;
        }
    }
    tw_frames_close(&frames);
}

static void lose_connection(tw_route *route) {
    tw_error_set(&route->problem, TW_UNAVAILABLE, "lost its connection to worker %s", route->address.text);
    tw_connection_close(&route->connection);
    route->state = route->sender ? TW_ROUTE_MENDING : TW_ROUTE_BROKEN;
    if (route->sender) {
        tw_log(TW_LOG_INFO, "%s; dialling again", route->problem.message);
    }
}

// Silence is counted in heartbeat intervals, so that time in which this worker did not run is not held against the
// other.
void tw_route_check(tw_route *route) {
    if (route->state == TW_ROUTE_DIALLING || route->state == TW_ROUTE_BROKEN) {
        return;
    }
    route->silence += TW_HEARTBEAT_INTERVAL;
    take_heartbeats(route);
    if (route->state == TW_ROUTE_OPEN &&
        (tw_connection_ended(&route->connection) || (route->sender && route->silence >= tw_patience(route->timeout)))) {
        lose_connection(route);
    }
    if (route->state != TW_ROUTE_BROKEN && route->timeout && route->silence >= route->timeout) {
        tw_error_set(&route->problem, TW_UNAVAILABLE, "has not heard from worker %s for %g s (TENSORWIRE_TIMEOUT)",
                     route->address.text, (double)route->timeout / (double)TW_SECOND);
        route->state = TW_ROUTE_BROKEN;
    }
    if (route->state == TW_ROUTE_MENDING && !route->has_dialler) {
        start_dialling(route);
    }
}

bool tw_route_is_blocked(const tw_route *route) {
    return route->state == TW_ROUTE_OPEN && route->backlog.unsent_count;
}

bool tw_route_send(tw_route *route, const void *envelope, size_t envelope_size, const void *payload,
                   size_t payload_size) {
    if (route->backlog.cost >= TW_BACKLOG_BYTES / 2) {
        take_heartbeats(route);
    }
    if (route->state != TW_ROUTE_OPEN || tw_backlog_is_full(&route->backlog)) {
        return false;
    }
    if (!tw_backlog_add(&route->backlog, envelope, envelope_size, payload, payload_size, &route->problem)) {
        route->state = TW_ROUTE_BROKEN;
        return false;
    }
    flush(route);
    return true;
}

const char *tw_route_problem(const tw_route *route) {
    return route->problem.message;
}
