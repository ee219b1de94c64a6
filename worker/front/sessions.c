#include "worker/front/sessions.h"

#include <inttypes.h>
#include <string.h>

#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"
#include "worker/front/client_session.h"

#define MESSAGES_PER_TURN 32
#define DRAIN_TIME (10 * TW_SECOND)
#define MOST_AWAY 8 // Each such session takes a slot, and its executor takes memory that the usage table does not show.
// A session takes two. The others are left for clients that reconnect, and for those that must be told of the shortage.
#define DESCRIPTORS_TO_ADMIT 4
#define SHUTTING_DOWN "the worker is shutting down"

typedef enum {
    SERVING,
    DRAINING,
} worker_state;

struct tw_sessions {
    tw_sessions_setup setup;
    uint8_t instance[TW_TOKEN_BYTES];
    worker_state state;
    int64_t drain_deadline;

    tw_client_session *slots[TW_MAX_CLIENTS];
    uint64_t clients_seen;
    tw_arena arena;
    int64_t next_tick;
    int64_t due; // when some session next needs attention
};

static int64_t now(const tw_sessions *self) {
    return self->setup.context->runtime->now();
}

bool tw_sessions_new(tw_sessions **sessions, const tw_sessions_setup *setup, tw_error *error) {
    tw_sessions *self = *sessions = tw_new(tw_sessions);
    if (!self) {
        return tw_fail_memory(error);
    }
    self->setup = *setup;
    return tw_random_bytes(self->instance, sizeof self->instance, error);
}

void tw_sessions_free(tw_sessions *self) {
    if (self) {
        tw_arena_free(&self->arena);
        free(self);
    }
}

void tw_sessions_stop(tw_sessions *self) {
    tw_log(TW_LOG_INFO, self->state == DRAINING ? "stopping now" : "finishing the work in hand, then stopping");
    self->drain_deadline = now(self) + (self->state == DRAINING ? 0 : DRAIN_TIME);
    self->state = DRAINING;
}

bool tw_sessions_are_draining(const tw_sessions *self) {
    return self->state == DRAINING;
}

bool tw_sessions_check_descriptors(size_t more, tw_error *error) {
    return tw_check_descriptors(DESCRIPTORS_TO_ADMIT + more, error);
}

// ---- Messages

static void refuse(tw_sessions *self, const tw_peer *peer, const char *reason) {
    Tw__Failure failure = TW__FAILURE__INIT;
    failure.message = (char *)reason;
    failure.interrupted = true;
    tw_port_tell(&self->setup.context->port, peer, &TW_ENVELOPE(FAILURE, failure, &failure));
}

static bool assign_slot(tw_sessions *self, const tw_peer *peer, const char *name, const Tw__Hello *hello,
                        tw_error *error) {
    if (!tw_check_protocols(hello->protocol, hello->release, TW_PROTOCOL, TW_VERSION, error)) {
        return false;
    }
    if (self->state == DRAINING) {
        return tw_fail(error, TW_UNAVAILABLE, SHUTTING_DOWN);
    }
    Tw__Welcome welcome = TW__WELCOME__INIT;
    welcome.protocol = TW_PROTOCOL;
    welcome.release = TW_VERSION;
    welcome.devices = self->setup.context->survey.device_count;
    welcome.instance = (ProtobufCBinaryData){TW_TOKEN_BYTES, self->instance};
    welcome.advertised = self->setup.advertised.text;
    welcome.keeps_weights = self->setup.has_cache;
    welcome.clock = now(self);
    uint32_t vacant = TW_MAX_CLIENTS;
    for (uint32_t slot = TW_MAX_CLIENTS; slot-- > 0;) {
        if (!self->slots[slot]) {
            vacant = slot;
        } else if (tw_client_session_take_back(self->slots[slot], peer, hello, welcome)) {
            return true;
        }
    }
    if (hello->resume) {
        return tw_fail(error, TW_NOT_FOUND, "the worker has been restarted, or has given up this client's session");
    }
    if (vacant == TW_MAX_CLIENTS) {
        return tw_fail(error, TW_EXHAUSTED, "the worker is at its limit of %d clients", TW_MAX_CLIENTS);
    }
    if (!tw_sessions_check_descriptors(0, error)) {
        return false;
    }
    self->clients_seen++;
    return tw_client_session_start(&self->slots[vacant], self->setup.context, vacant, peer, name, hello, welcome,
                                   error);
}

static void take_hello(tw_sessions *self, const tw_peer *peer, const Tw__Hello *hello, tw_frames *frames) {
    const char *origin = zmq_msg_gets(&frames->envelope, "Peer-Address");
    origin = origin ? origin : "nowhere";
    origin += strncmp(origin, "::ffff:", 7) == 0 ? 7 : 0;
    char name[96];
    tw_format(name, sizeof name, "client %" PRIu64 " from %s", self->clients_seen + 1, origin);
    tw_error error;
    if (!assign_slot(self, peer, name, hello, &error)) {
        self->setup.context->tally.refused_sessions++;
        tw_log(TW_LOG_WARN, "refused %s: %s", name, error.message);
        refuse(self, peer, error.message);
    }
}

static tw_client_session *find_session(tw_sessions *self, bool (*knows)(const tw_client_session *, const tw_peer *),
                                       const tw_peer *peer) {
    for (size_t slot = 0; slot < TW_MAX_CLIENTS; slot++) {
        if (self->slots[slot] && knows(self->slots[slot], peer)) {
            return self->slots[slot];
        }
    }
    return NULL;
}

static void admit_sender(tw_sessions *self, const tw_peer *peer, const Tw__Envelope *probe) {
    for (size_t slot = 0; slot < TW_MAX_CLIENTS; slot++) {
        if (self->slots[slot] && tw_client_session_admit_sender(self->slots[slot], peer, probe->probe)) {
            return;
        }
    }
    refuse(self, peer, "no session has that token");
}

// `position` counts the pairs of one message.
static void dispatch(tw_sessions *self, const tw_peer *peer, tw_frames *frames, size_t position) {
    tw_error error;
    const bool allowed = position < TW_MAX_DEVICES ||
                         tw_fail(&error, TW_EXHAUSTED, "a message may hold at most %d envelopes", TW_MAX_DEVICES);
    const Tw__Envelope *envelope = allowed ? tw_frames_decode(frames, &self->arena, &error) : NULL;
    const Tw__Envelope__BodyCase kind = envelope ? envelope->body_case : TW__ENVELOPE__BODY__NOT_SET;
    tw_client_session *session = find_session(self, tw_client_session_has_client, peer);
    if (!session && (!envelope || kind == TW__ENVELOPE__BODY_DELIVERY)) {
        session = find_session(self, tw_client_session_has_sender, peer);
    }
    self->setup.context->tally.received_bytes += zmq_msg_size(&frames->payload);
    if (kind == TW__ENVELOPE__BODY_STATUS_REQUEST) {
        self->setup.report(self->setup.reporter, &self->setup.context->port, peer);
    } else if (session && !envelope) {
        tw_client_session_end(session, error.message);
    } else if (session) {
        // A draining worker finishes the batches that it has, and takes no more.
        if (self->state == SERVING || kind != TW__ENVELOPE__BODY_BATCH) {
            tw_client_session_receive(session, peer, envelope, frames);
        }
    } else if (kind == TW__ENVELOPE__BODY_HELLO) {
        take_hello(self, peer, envelope->hello, frames);
    } else if (kind == TW__ENVELOPE__BODY_PROBE) {
        admit_sender(self, peer, envelope);
    } else if (kind != TW__ENVELOPE__BODY_DELIVERY) {
        refuse(self, peer, envelope ? "this connection has no session" : error.message);
    }
}

void tw_sessions_receive(tw_sessions *self) {
    const tw_port *port = &self->setup.context->port;
    tw_frames frames;
    tw_frames_init(&frames);
    tw_peer peer;
    for (int turn = 0; turn < MESSAGES_PER_TURN && port->transport->receive_from(port->listener, &peer); turn++) {
        for (size_t position = 0; port->transport->receive_frames(port->listener, &frames); position++) {
            if (position <= TW_MAX_DEVICES) {
                dispatch(self, &peer, &frames, position);
            }
        }
    }
    tw_frames_close(&frames);
}

// ---- Attending

// Returns when the session next needs attention.
static int64_t attend(tw_sessions *self, size_t slot, bool has_child_changed, bool tick) {
    tw_client_session *session = self->slots[slot];
    if (tick) {
        tw_client_session_tick(session);
    } else if (has_child_changed) {
        tw_client_session_watch_executor(session);
    }
    const int64_t due = tw_client_session_transfer(session);
    if (self->state == DRAINING && (tw_client_session_is_idle(session) || tw_client_session_away_since(session) ||
                                    now(self) >= self->drain_deadline)) {
        tw_client_session_interrupt(session, SHUTTING_DOWN);
    }
    // A message that arrives after the port has closed resets its connection, and the kernel then drops whatever it has
    // not yet delivered. So a worker that is stopping lets the client hang up first.
    const bool awaits_hangup = now(self) < self->drain_deadline && tw_client_session_awaits_hangup(session);
    if (tw_client_session_is_over(session) && !awaits_hangup) {
        tw_client_session_free(session);
        self->slots[slot] = NULL;
    }
    return due;
}

// Clients that are away never keep others out.
static void limit_absences(tw_sessions *self) {
    tw_client_session *longest = NULL;
    int away = 0, vacant = 0;
    for (size_t slot = 0; slot < TW_MAX_CLIENTS; slot++) {
        tw_client_session *session = self->slots[slot];
        vacant += !session;
        if (session && tw_client_session_away_since(session)) {
            away++;
            longest = longest && tw_client_session_away_since(longest) < tw_client_session_away_since(session)
                          ? longest
                          : session;
        }
    }
    if (longest && (away > MOST_AWAY || vacant < MOST_AWAY)) {
        tw_client_session_end(longest, NULL);
    }
}

void tw_sessions_attend(tw_sessions *self, bool has_child_changed) {
    const bool tick = now(self) >= self->next_tick;
    if (tick) {
        self->next_tick = now(self) + TW_HEARTBEAT_INTERVAL;
        limit_absences(self);
    }
    self->due = self->next_tick;
    for (size_t slot = 0; slot < TW_MAX_CLIENTS; slot++) {
        const int64_t due = self->slots[slot] ? attend(self, slot, has_child_changed, tick) : TW_NEVER;
        self->due = TW_MIN(self->due, due);
    }
}

tw_sessions_wait tw_sessions_next_wait(const tw_sessions *self) {
    tw_sessions_wait wait = {0};
    for (size_t slot = 0; slot < TW_MAX_CLIENTS; slot++) {
        if (self->slots[slot]) {
            wait.wake_fds[wait.count++] = tw_client_session_wake_fd(self->slots[slot]);
        }
    }
    wait.due = wait.count ? self->due : TW_NEVER;
    return wait;
}
