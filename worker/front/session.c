#include "worker/front/session.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"
#include "worker/front/inlet.h"
#include "worker/front/route.h"

#define GRACE (2 * TW_SECOND) // for an executor to exit, and for a client to take its last messages
#define RECORDS_PER_TURN 4    // so that one session's output does not hold up the others
#define NEVER INT64_MAX

typedef struct {
    uint64_t next_sequence;
    tw_inlet batches;
    tw_inlet deliveries;
} lane_input;

typedef struct {
    tw_route *route;
    bool reported; // the client knows how dialling went
    bool carries;  // it was open, so the client relies on it
} route_entry;

struct tw_session {
    tw_surroundings *surroundings;
    uint32_t seat;
    char name[96];
    tw_peer client;
    uint8_t token[TW_TOKEN_BYTES];

    pid_t executor; // 0 once reaped
    bool suspended;
    tw_channel channel;
    lane_input lanes[TW_MAX_DEVICES];
    int64_t blocked_since; // when output first met a full queue, or 0

    route_entry routes[TW_MAX_WORKERS + 1];
    tw_peer senders[TW_MAX_WORKERS];
    size_t sender_count;

    bool ending;
    int64_t ending_deadline;
    char farewell[512]; // still to be sent
};

static bool tell_client(tw_session *session, const Tw__Envelope *envelope) {
    return tw_listener_tell(session->surroundings->listener, &session->client, envelope);
}

bool tw_session_start(tw_session **session, tw_surroundings *surroundings, uint32_t seat, const tw_peer *client,
                      const char *name, const Tw__Hello *hello, Tw__Welcome welcome, tw_error *error) {
    tw_session *self = tw_new(tw_session);
    if (!self) {
        return tw_fail_memory(error);
    }
    self->surroundings = surroundings;
    self->seat = seat;
    self->client = *client;
    tw_format(self->name, sizeof self->name, "%s", name);
    tw_briefing briefing = {.release = TW_VERSION, .survey = surroundings->launcher.survey, .seat = seat};
    tw_format(briefing.client_ggml, sizeof briefing.client_ggml, "%s", hello->ggml);

    welcome.token = (ProtobufCBinaryData){TW_TOKEN_BYTES, self->token};
    if (!tw_channel_create(&self->channel, &briefing, error) || !tw_random_bytes(self->token, TW_TOKEN_BYTES, error) ||
        !(tell_client(self, &TW_ENVELOPE(WELCOME, welcome, &welcome)) || tw_fail_errno(error, "cannot answer")) ||
        !tw_launcher_start(&surroundings->launcher, &self->channel, &self->executor, error)) {
        tw_session_free(self);
        return false;
    }
    for (size_t device = 0; device < surroundings->launcher.survey.device_count; device++) {
        self->lanes[device] = (lane_input){
            .next_sequence = 1,
            .batches = {.ring = &self->channel.rings[device][TW_RING_BATCHES], .limit = TW_WINDOW_BYTES},
            .deliveries = {.ring = &self->channel.rings[device][TW_RING_DELIVERIES], .limit = TW_DELIVERY_BYTES},
        };
    }
    tw_log(TW_LOG_INFO, "%s connected (Tensorwire %.32s, ggml %s); its executor is process %d", self->name,
           hello->release, briefing.client_ggml, self->executor);
    surroundings->tally.sessions++;
    *session = self;
    return true;
}

void tw_session_free(tw_session *session) {
    for (size_t number = 0; number < TW_COUNT(session->routes); number++) {
        if (session->routes[number].route) {
            tw_route_free(session->routes[number].route);
        }
    }
    tw_channel_close(&session->channel);
    free(session);
}

void tw_session_end(tw_session *session, const char *reason) {
    if (session->ending) {
        return;
    }
    session->ending = true;
    session->ending_deadline = tw_now() + GRACE;
    if (reason) {
        session->surroundings->tally.failed_sessions++;
        tw_log(TW_LOG_WARN, "ended the session of %s: %s", session->name, reason);
        tw_format(session->farewell, sizeof session->farewell, "%s", reason);
    } else {
        tw_log(TW_LOG_INFO, "%s left", session->name);
    }
    tw_channel_end(&session->channel);
    tw_channel_wake_front(&session->channel);
    for (size_t device = 0; device < session->channel.device_count; device++) {
        tw_inlet_clear(&session->lanes[device].batches);
        tw_inlet_clear(&session->lanes[device].deliveries);
    }
}

bool tw_session_is_over(const tw_session *session) {
    bool over = session->ending && !session->executor && !session->farewell[0];
    for (size_t number = 0; over && number < TW_COUNT(session->routes); number++) {
        const tw_route *route = session->routes[number].route;
        over = !route || tw_route_get_state(route) != TW_ROUTE_DIALLING;
    }
    return over;
}

static bool rings_are_empty(const tw_session *session, tw_ring_kind kind) {
    bool empty = true;
    for (size_t device = 0; empty && device < session->channel.device_count; device++) {
        empty = tw_ring_is_empty(&session->channel.rings[device][kind]);
    }
    return empty;
}

bool tw_session_is_idle(const tw_session *session) {
    bool idle = rings_are_empty(session, TW_RING_BATCHES) && rings_are_empty(session, TW_RING_OUTPUT);
    for (size_t device = 0; idle && device < session->channel.device_count; device++) {
        idle = session->lanes[device].batches.waiting.count == 0;
    }
    return idle;
}

bool tw_session_has_client(const tw_session *session, const tw_peer *peer) {
    return tw_peer_equals(&session->client, peer);
}

bool tw_session_has_sender(const tw_session *session, const tw_peer *peer) {
    for (size_t i = 0; i < session->sender_count; i++) {
        if (tw_peer_equals(&session->senders[i], peer)) {
            return true;
        }
    }
    return false;
}

bool tw_session_admit_sender(tw_session *session, const tw_peer *peer, const Tw__Probe *probe) {
    if (probe->token.len != TW_TOKEN_BYTES || CRYPTO_memcmp(probe->token.data, session->token, TW_TOKEN_BYTES) != 0 ||
        session->sender_count == TW_COUNT(session->senders)) {
        return false;
    }
    session->senders[session->sender_count++] = *peer;
    return true;
}

int tw_session_bell(const tw_session *session) {
    return session->channel.bell_fd;
}

// ---- Input

static lane_input *find_lane(tw_session *session, uint32_t device, tw_error *error) {
    if (device >= session->channel.device_count) {
        tw_error_set(error, TW_INVALID, "there is no device %" PRIu32, device);
        return NULL;
    }
    return &session->lanes[device];
}

static bool pass_on(tw_session *session, uint32_t device, tw_inlet *inlet, tw_frames *frames, tw_error *error) {
    if (!tw_inlet_put(inlet, zmq_msg_data(&frames->envelope), zmq_msg_size(&frames->envelope),
                      zmq_msg_data(&frames->payload), zmq_msg_size(&frames->payload), error)) {
        return false;
    }
    tw_channel_wake_lane(&session->channel, device);
    return true;
}

static bool take_batch(tw_session *session, const Tw__Batch *batch, tw_frames *frames, tw_error *error) {
    lane_input *lane = find_lane(session, batch->device, error);
    if (!lane) {
        return false;
    }
    if (batch->sequence != lane->next_sequence) {
        return tw_fail(error, TW_INVALID, "command %" PRIu64 " came where %" PRIu64 " was due", batch->sequence,
                       lane->next_sequence);
    }
    lane->next_sequence += batch->count;
    return pass_on(session, batch->device, &lane->batches, frames, error);
}

static bool take_delivery(tw_session *session, const Tw__Delivery *delivery, tw_frames *frames, tw_error *error) {
    lane_input *lane = find_lane(session, delivery->device, error);
    return lane && pass_on(session, delivery->device, &lane->deliveries, frames, error);
}

static bool open_route(tw_session *session, const Tw__Route *request, tw_error *error) {
    if (request->route == 0 || request->route > TW_MAX_WORKERS || session->routes[request->route].route) {
        return tw_fail(error, TW_INVALID, "route %" PRIu32 " is taken, or not from 1 to %d", request->route,
                       TW_MAX_WORKERS);
    }
    return tw_route_start(&session->routes[request->route].route, session->surroundings->route_context,
                          &session->surroundings->keyring, request, session->channel.bell_fd, error);
}

static bool take(tw_session *session, const Tw__Envelope *envelope, tw_frames *frames, tw_error *error) {
    switch (envelope->body_case) {
    case TW__ENVELOPE__BODY_BATCH:
        return take_batch(session, envelope->batch, frames, error);
    case TW__ENVELOPE__BODY_DELIVERY:
        return take_delivery(session, envelope->delivery, frames, error);
    case TW__ENVELOPE__BODY_ROUTE:
        return open_route(session, envelope->route, error);
    case TW__ENVELOPE__BODY_GOODBYE:
        tw_session_end(session, NULL);
        return true;
    default:
        return tw_fail(error, TW_INVALID, "a message of kind %d has no place in a session", (int)envelope->body_case);
    }
}

void tw_session_receive(tw_session *session, const Tw__Envelope *envelope, tw_frames *frames) {
    tw_error error;
    if (!session->ending && !take(session, envelope, frames, &error)) {
        tw_session_end(session, error.message);
    }
}

// ---- Output

// False if the record must wait for room. A record for a peer that is gone is dropped; the next tick deals with that.
static bool forward(tw_session *session, const tw_record *record, const uint8_t *payload) {
    const uint8_t *envelope = payload + record->payload_size;
    tw_listener *listener = session->surroundings->listener;
    if (record->destination == TW_TO_CLIENT) {
        return (tw_listener_send_to(listener, &session->client) &&
                tw_send_frames(tw_listener_socket(listener), envelope, record->envelope_size, payload,
                               record->payload_size, 0)) ||
               errno == EHOSTUNREACH;
    }
    if (session->ending) {
        return true;
    }
    tw_error error;
    if (record->destination == TW_TO_DEVICE) {
        lane_input *lane = find_lane(session, record->number, &error);
        if (lane &&
            tw_inlet_put(&lane->deliveries, envelope, record->envelope_size, payload, record->payload_size, &error)) {
            tw_channel_wake_lane(&session->channel, record->number);
        } else {
            tw_session_end(session, error.message);
        }
        return true;
    }
    if (record->number > TW_MAX_WORKERS || !session->routes[record->number].carries) {
        tw_session_end(session, "a Send names a route that is not open");
        return true;
    }
    return tw_send_frames(tw_route_socket(session->routes[record->number].route), envelope, record->envelope_size,
                          payload, record->payload_size, 0);
}

typedef enum {
    DRAINED,
    BLOCKED,
    UNFINISHED
} progress;

static progress pump_lane(tw_session *session, size_t device) {
    bool wake = tw_inlet_advance(&session->lanes[device].batches);
    wake |= tw_inlet_advance(&session->lanes[device].deliveries);

    tw_ring *output = &session->channel.rings[device][TW_RING_OUTPUT];
    progress result = UNFINISHED;
    for (int turn = 0; turn < RECORDS_PER_TURN && result == UNFINISHED; turn++) {
        tw_record record;
        const uint8_t *payload = tw_ring_peek(output, &record);
        if (!payload) {
            result = DRAINED;
        } else if (!forward(session, &record, payload)) {
            result = BLOCKED;
        } else {
            session->surroundings->tally.sent_bytes += record.destination == TW_TO_DEVICE ? 0 : record.payload_size;
            wake |= tw_ring_consume(output, &record);
            session->blocked_since = 0;
        }
    }
    if (wake) {
        tw_channel_wake_lane(&session->channel, device);
    }
    return result;
}

static void watch_routes(tw_session *session) {
    for (uint32_t number = 1; number <= TW_MAX_WORKERS && !session->ending; number++) {
        route_entry *entry = &session->routes[number];
        const tw_route_state state = entry->route ? tw_route_get_state(entry->route) : TW_ROUTE_DIALLING;
        if (state == TW_ROUTE_BROKEN && entry->carries) {
            tw_session_end(session, tw_route_problem(entry->route));
        } else if (state != TW_ROUTE_DIALLING && !entry->reported) {
            Tw__RouteState report = TW__ROUTE_STATE__INIT;
            report.route = number;
            report.problem = state == TW_ROUTE_OPEN ? "" : (char *)tw_route_problem(entry->route);
            entry->reported = tell_client(session, &TW_ENVELOPE(ROUTE_STATE, route_state, &report));
            entry->carries = state == TW_ROUTE_OPEN;
        }
    }
}

static void say_farewell(tw_session *session) {
    Tw__Failure failure = TW__FAILURE__INIT;
    failure.message = session->farewell;
    const bool late = tw_now() > session->ending_deadline;
    if ((late || rings_are_empty(session, TW_RING_OUTPUT)) &&
        (tell_client(session, &TW_ENVELOPE(FAILURE, failure, &failure)) || errno == EHOSTUNREACH || late)) {
        session->farewell[0] = '\0';
    }
}

int64_t tw_session_pump(tw_session *session, bool bell_rang) {
    tw_error words;
    if (bell_rang) {
        eventfd_read(session->channel.bell_fd, &(eventfd_t){0});
    }
    if (tw_channel_last_words(&session->channel, &words)) {
        tw_session_end(session, words.message);
    }
    watch_routes(session);
    progress least = DRAINED;
    for (size_t device = 0; device < session->channel.device_count; device++) {
        const progress made = pump_lane(session, device);
        least = TW_MAX(least, made);
    }
    if (session->farewell[0]) {
        say_farewell(session);
    }
    if (least != BLOCKED) {
        return least == DRAINED ? NEVER : 0;
    }
    // A ROUTER cannot say when one peer has room again, so look again soon, and less often the longer it takes.
    const int64_t now = tw_now();
    session->blocked_since = session->blocked_since ? session->blocked_since : now;
    return now + TW_MILLISECOND + (now - session->blocked_since) / 4;
}

void tw_session_watch_executor(tw_session *session) {
    int status;
    if (!session->executor) {
        return;
    }
    if (waitpid(session->executor, &status, WNOHANG | WUNTRACED | WCONTINUED) != session->executor) {
        if (session->ending && tw_now() > session->ending_deadline) {
            kill(session->executor, SIGKILL);
        }
        return;
    }
    session->suspended = WIFSTOPPED(status);
    if (WIFEXITED(status) || WIFSIGNALED(status)) {
        session->executor = 0;
        tw_ledger_vacate(session->surroundings->launcher.ledger, session->seat);
        tw_error cause;
        if (!tw_channel_last_words(&session->channel, &cause)) {
            tw_describe_exit(status, &cause);
        }
        tw_session_end(session, cause.message);
    }
}

void tw_session_tick(tw_session *session) {
    tw_session_watch_executor(session);
    if (session->ending) {
        return;
    }
    for (size_t number = 1; number <= TW_MAX_WORKERS; number++) {
        if (session->routes[number].carries) {
            tw_route_check(session->routes[number].route);
        }
    }
    watch_routes(session);
    Tw__Heartbeat heartbeat = TW__HEARTBEAT__INIT;
    for (size_t i = 0; i < session->sender_count; i++) {
        tw_listener_tell(session->surroundings->listener, &session->senders[i],
                         &TW_ENVELOPE(HEARTBEAT, heartbeat, &heartbeat));
    }
    heartbeat.suspended = session->suspended;
    if (!tell_client(session, &TW_ENVELOPE(HEARTBEAT, heartbeat, &heartbeat)) && errno == EHOSTUNREACH) {
        tw_session_end(session, NULL);
    }
}
