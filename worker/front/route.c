#include "worker/front/route.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>

#include "core/memory.h"

#define DIAL_TIMEOUT (3 * TW_SECOND)
#define QUEUED_MESSAGES 16

struct tw_route {
    _Atomic tw_route_state state;
    pthread_t dialler;
    void *context;
    const tw_keyring *keyring;
    int bell;
    tw_address address;
    uint8_t token[TW_TOKEN_BYTES];
    int64_t timeout;
    int64_t silence;
    tw_connection connection;
    tw_error problem;
};

// The address may lead to some other worker from here, as "localhost" does; only the right one knows the token.
static bool find_session(tw_route *route, tw_error *error) {
    Tw__Probe probe = TW__PROBE__INIT;
    probe.token = (ProtobufCBinaryData){TW_TOKEN_BYTES, route->token};
    zmq_pollitem_t answer = {.socket = route->connection.socket, .events = ZMQ_POLLIN};
    tw_frames frames;
    tw_frames_init(&frames);
    tw_arena arena = {0};
    const bool answered = tw_send(route->connection.socket, &TW_ENVELOPE(PROBE, probe, &probe), NULL, 0) &&
                          zmq_poll(&answer, 1, DIAL_TIMEOUT / TW_MILLISECOND) > 0 &&
                          tw_frames_receive(&frames, route->connection.socket);
    const Tw__Envelope *echo = answered ? tw_frames_decode(&frames, &arena, error) : NULL;
    const bool found = echo && echo->body_case == TW__ENVELOPE__BODY_PROBE;
    tw_arena_free(&arena);
    tw_frames_close(&frames);
    return found ||
           tw_fail(error, TW_UNAVAILABLE, answered ? "from there, that address leads to another worker" : "no answer");
}

static void *dial(void *argument) {
    tw_route *route = argument;
    const bool open = tw_connection_open(&route->connection, route->context, &route->address, route->keyring,
                                         QUEUED_MESSAGES, DIAL_TIMEOUT, &route->problem) &&
                      find_session(route, &route->problem);
    if (!open) {
        tw_connection_close(&route->connection);
        tw_error_prefix(&route->problem, "%s", route->address.text);
    }
    route->state = open ? TW_ROUTE_OPEN : TW_ROUTE_BROKEN;
    eventfd_write(route->bell, 1);
    return NULL;
}

bool tw_route_start(tw_route **route, void *context, const tw_keyring *keyring, const Tw__Route *request, int bell,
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
    *self = (tw_route){.context = context, .keyring = keyring, .bell = bell, .address = address};
    self->timeout = request->timeout_ms * TW_MILLISECOND;
    memcpy(self->token, request->token.data, TW_TOKEN_BYTES);
    if ((errno = pthread_create(&self->dialler, NULL, dial, self)) != 0) {
        tw_error_set_errno(error, "cannot start a thread");
        free(self);
        return false;
    }
    *route = self;
    return true;
}

void tw_route_free(tw_route *route) {
    assert(route->state != TW_ROUTE_DIALLING);
    pthread_join(route->dialler, NULL);
    tw_connection_close(&route->connection);
    free(route);
}

tw_route_state tw_route_get_state(const tw_route *route) {
    return route->state;
}

// Silence is counted in heartbeat intervals, so that time in which this worker did not run is not held against the
// other.
void tw_route_check(tw_route *route) {
    if (route->state != TW_ROUTE_OPEN) {
        return;
    }
    tw_frames heartbeat;
    tw_frames_init(&heartbeat);
    route->silence += TW_HEARTBEAT_INTERVAL;
    for (int taken = 0; taken < QUEUED_MESSAGES && tw_frames_receive(&heartbeat, route->connection.socket); taken++) {
        route->silence = 0;
    }
    tw_frames_close(&heartbeat);
    if (tw_connection_ended(&route->connection)) {
        tw_error_set(&route->problem, TW_UNAVAILABLE, "lost its connection to worker %s", route->address.text);
        route->state = TW_ROUTE_BROKEN;
    } else if (route->timeout && route->silence >= route->timeout) {
        tw_error_set(&route->problem, TW_UNAVAILABLE, "has not heard from worker %s for %g s (TENSORWIRE_TIMEOUT)",
                     route->address.text, (double)route->timeout / (double)TW_SECOND);
        route->state = TW_ROUTE_BROKEN;
    }
}

const char *tw_route_problem(const tw_route *route) {
    return route->problem.message;
}

void *tw_route_socket(const tw_route *route) {
    assert(route->state == TW_ROUTE_OPEN);
    return route->connection.socket;
}
