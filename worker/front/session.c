#include "worker/front/session.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"
#include "worker/front/inlet.h"
#include "worker/front/routes.h"
#include "worker/front/senders.h"

#define GRACE (2 * TW_SECOND) // for an executor to exit, and for a client to take its last messages
#define RECORDS_PER_TURN 4    // so that one session's output does not hold up the others
#define NEVER INT64_MAX

typedef struct {
    uint64_t next_sequence;
    tw_inlet batches;
    tw_inlet deliveries;
} queue_input;

struct tw_session {
    tw_surroundings *surroundings;
    uint32_t client_slot;
    uint64_t number; // as the client knows it
    char name[96];
    tw_line line;
    bool is_away;

    pid_t executor; // 0 once reaped
    bool suspended;
    tw_channel channel;
    uint32_t epoch;
    queue_input queues[TW_MAX_DEVICES];
    int64_t blocked_since; // when output first met a full queue, or 0

    tw_routes routes;
    tw_senders senders;

    bool ending;
    bool interrupted;
    int64_t ending_deadline;
    char farewell[512]; // still to be sent
    bool was_told;
};

static tw_usage_table *usage_table_of(const tw_session *session) {
    return session->surroundings->launcher.usage_table;
}

static void set_away(tw_session *session, bool away) {
    session->is_away = away;
    usage_table_of(session)->yielding[session->client_slot] = away;
}

static void clear_queues(tw_session *session) {
    for (size_t device = 0; device < session->channel.device_count; device++) {
        tw_inlet_clear(&session->queues[device].batches);
        tw_inlet_clear(&session->queues[device].deliveries);
        session->queues[device] = (queue_input){
            .next_sequence = 1,
            .batches = {.ring = &session->channel.rings[device][TW_RING_BATCHES], .limit = TW_WINDOW_BYTES},
            .deliveries = {.ring = &session->channel.rings[device][TW_RING_DELIVERIES], .limit = TW_DELIVERY_BYTES},
        };
    }
}

static bool send_welcome(tw_session *session, Tw__Welcome welcome) {
    set_away(session, false);
    welcome.token = (ProtobufCBinaryData){TW_TOKEN_BYTES, session->senders.token};
    welcome.session = session->line.grace ? session->number | 1 : 0;
    welcome.received = session->line.receipts.count;
    return tw_line_tell(&session->line, &TW_ENVELOPE(WELCOME, welcome, &welcome));
}

bool tw_session_start(tw_session **session, tw_surroundings *surroundings, uint32_t client_slot, const tw_peer *client,
                      const char *name, const Tw__Hello *hello, Tw__Welcome welcome, tw_error *error) {
    tw_session *self = tw_new(tw_session);
    if (!self) {
        return tw_fail_memory(error);
    }
    self->surroundings = surroundings;
    self->client_slot = client_slot;
    tw_line_open(&self->line, surroundings->listener, client, hello);
    tw_format(self->name, sizeof self->name, "%s", name);
    tw_briefing briefing = {.release = TW_VERSION, .survey = surroundings->launcher.survey, .client_slot = client_slot};
    tw_format(briefing.client_ggml, sizeof briefing.client_ggml, "%s", hello->ggml);

    if (!tw_channel_create(&self->channel, &briefing, error) ||
        !tw_random_bytes((uint8_t *)&self->number, sizeof self->number, error) ||
        !tw_senders_reset(&self->senders, surroundings->listener, error) ||
        !(send_welcome(self, welcome) || tw_fail_errno(error, "cannot answer")) ||
        !tw_launcher_start(&surroundings->launcher, &self->channel, &self->executor, error)) {
        tw_session_free(self);
        return false;
    }
    clear_queues(self);
    tw_log(TW_LOG_INFO, "%s connected (Tensorwire %.32s, ggml %s); its executor is process %d", self->name,
           hello->release, briefing.client_ggml, self->executor);
    surroundings->tally.sessions++;
    *session = self;
    return true;
}

// All but the buffers starts anew. With a new token, deliveries that are still under way are turned down.
static bool rewind_session(tw_session *session, const tw_peer *client, const Tw__Hello *hello, tw_error *error) {
    tw_line_open(&session->line, session->surroundings->listener, client, hello);
    clear_queues(session);
    tw_routes_drop(&session->routes);
    session->epoch = tw_channel_rewind(&session->channel);
    return tw_senders_reset(&session->senders, session->surroundings->listener, error);
}

bool tw_session_take_back(tw_session *session, const tw_peer *client, const Tw__Hello *hello, Tw__Welcome welcome) {
    if (session->ending || !tw_line_has_ticket(&session->line, hello)) {
        return false;
    }
    if (hello->attempt <= session->line.attempt) {
        return true; // from a connection that the client has given up since
    }
    tw_error error;
    if (hello->resume ? tw_line_resume(&session->line, client, hello, &error)
                      : rewind_session(session, client, hello, &error)) {
        tw_log(TW_LOG_INFO, hello->resume ? "%s is back" : "%s goes back to its last checkpoint", session->name);
        send_welcome(session, welcome);
    } else {
        tw_session_end(session, error.message);
    }
    return true;
}

void tw_session_free(tw_session *session) {
    tw_backlog_clear(&session->line.backlog);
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
    usage_table_of(session)->yielding[session->client_slot] = true;
    tw_channel_end(&session->channel);
    tw_channel_wake_front(&session->channel);
    clear_queues(session);
    tw_routes_drop(&session->routes);
}

void tw_session_interrupt(tw_session *session, const char *reason) {
    session->interrupted |= !session->ending;
    tw_session_end(session, reason);
}

bool tw_session_is_over(const tw_session *session) {
    return session->ending && !session->executor && !session->farewell[0] && !session->routes.dropped.count;
}

bool tw_session_awaits_hangup(const tw_session *session) {
    return session->was_told && !session->line.dropped_at && tw_now() <= session->ending_deadline;
}

int64_t tw_session_away_since(const tw_session *session) {
    return session->is_away && !session->ending ? session->line.dropped_at : 0;
}

static bool rings_are_empty(const tw_session *session, tw_ring_kind kind) {
    bool empty = true;
    for (size_t device = 0; empty && device < session->channel.device_count; device++) {
        empty = tw_ring_is_empty(&session->channel.rings[device][kind]);
    }
    return empty;
}

static bool has_sent_all(const tw_session *session) {
    return rings_are_empty(session, TW_RING_OUTPUT) && !session->line.backlog.unsent_count;
}

bool tw_session_is_idle(const tw_session *session) {
    bool idle = rings_are_empty(session, TW_RING_BATCHES) && has_sent_all(session);
    for (size_t device = 0; idle && device < session->channel.device_count; device++) {
        idle = session->queues[device].batches.waiting.count == 0;
    }
    return idle;
}

bool tw_session_has_client(tw_session *session, const tw_peer *peer) {
    return tw_peer_equals(&session->line.peer, peer);
}

bool tw_session_has_sender(tw_session *session, const tw_peer *peer) {
    return tw_senders_find(&session->senders, peer) != NULL;
}

bool tw_session_admit_sender(tw_session *session, const tw_peer *peer, const Tw__Probe *probe) {
    return tw_senders_admit(&session->senders, peer, probe);
}

int tw_session_wake_fd(const tw_session *session) {
    return session->channel.wake_fd;
}

// ---- Input

static queue_input *find_queue(tw_session *session, uint32_t device, tw_error *error) {
    if (device >= session->channel.device_count) {
        tw_error_set(error, TW_INVALID, "there is no device %" PRIu32, device);
        return NULL;
    }
    return &session->queues[device];
}

static bool pass_on(tw_session *session, uint32_t device, tw_inlet *inlet, tw_frames *frames, tw_error *error) {
    if (!tw_inlet_put(inlet, zmq_msg_data(&frames->envelope), zmq_msg_size(&frames->envelope),
                      zmq_msg_data(&frames->payload), zmq_msg_size(&frames->payload), error)) {
        return false;
    }
    tw_channel_wake_queue(&session->channel, device);
    return true;
}

static bool take_batch(tw_session *session, const Tw__Batch *batch, tw_frames *frames, tw_error *error) {
    queue_input *queue = find_queue(session, batch->device, error);
    if (!queue) {
        return false;
    }
    if (batch->sequence != queue->next_sequence) {
        return tw_fail(error, TW_INVALID, "command %" PRIu64 " came where %" PRIu64 " was due", batch->sequence,
                       queue->next_sequence);
    }
    queue->next_sequence += batch->count;
    // With each token's logits forgotten before the next, their memory is used again while it is warm.
    tw_backlog *backlog = &session->line.backlog;
    if (batch->received > backlog->forgotten && !tw_backlog_acknowledge(backlog, batch->received, error)) {
        return false;
    }
    return pass_on(session, batch->device, &queue->batches, frames, error);
}

static bool take_delivery(tw_session *session, const Tw__Delivery *delivery, tw_frames *frames, tw_error *error) {
    queue_input *queue = find_queue(session, delivery->device, error);
    return queue && pass_on(session, delivery->device, &queue->deliveries, frames, error);
}

static bool take(tw_session *session, const Tw__Envelope *envelope, tw_frames *frames, tw_error *error) {
    switch (envelope->body_case) {
    case TW__ENVELOPE__BODY_BATCH:
        return take_batch(session, envelope->batch, frames, error);
    case TW__ENVELOPE__BODY_DELIVERY:
        return take_delivery(session, envelope->delivery, frames, error);
    case TW__ENVELOPE__BODY_ROUTE:
        return tw_routes_open(&session->routes, session->surroundings->route_context, &session->surroundings->keyring,
                              envelope->route, session->channel.wake_fd, error);
    case TW__ENVELOPE__BODY_GOODBYE:
        tw_session_end(session, NULL);
        return true;
    default:
        return tw_fail(error, TW_INVALID, "a message of kind %d has no place in a session", (int)envelope->body_case);
    }
}

static void count_receipt(tw_session *session, const tw_peer *peer, const Tw__Envelope *envelope, tw_frames *frames) {
    tw_sender *sender = tw_session_has_client(session, peer) ? NULL : tw_senders_find(&session->senders, peer);
    if (sender) {
        if (tw_receipts_note(&sender->receipts, envelope, frames) && sender->number) {
            tw_senders_beat(&session->senders, sender);
        }
    } else if (tw_receipts_note(&session->line.receipts, envelope, frames) && session->line.grace) {
        tw_line_beat(&session->line, session->suspended);
    }
}

void tw_session_receive(tw_session *session, const tw_peer *peer, const Tw__Envelope *envelope, tw_frames *frames) {
    tw_error error;
    count_receipt(session, peer, envelope, frames);
    if (envelope->body_case == TW__ENVELOPE__BODY_HEARTBEAT && session->line.grace
            ? !tw_backlog_acknowledge(&session->line.backlog, envelope->heartbeat->received, &error)
            : !session->ending && !take(session, envelope, frames, &error)) {
        tw_session_end(session, error.message);
    }
}

// ---- Output
//
// These return false if the record must wait.

static bool forward_to_client(tw_session *session, const tw_record *record, const uint8_t *payload) {
    tw_line *line = &session->line;
    if (session->ending && line->dropped_at) {
        return true;
    }
    if (tw_backlog_is_full(&line->backlog)) {
        return false;
    }
    tw_error error;
    if (!tw_backlog_add(&line->backlog, payload + record->payload_size, record->envelope_size, payload,
                        record->payload_size, &error)) {
        tw_session_end(session, error.message);
        return false;
    }
    tw_line_flush(line);
    return true;
}

// A client that replays its commands cannot know yet whether their routes will open again.
static bool forward_to_route(tw_session *session, const tw_record *record, const uint8_t *payload) {
    const tw_route_entry *entry = &session->routes.entries[record->number <= TW_MAX_WORKERS ? record->number : 0];
    if (!entry->route || (entry->reported != TW_CARRIES && !session->line.grace)) {
        tw_session_end(session, "a Send names a route that is not open");
        return true;
    }
    return entry->reported == TW_NEVER_OPENED ? forward_to_client(session, record, payload)
                                              : tw_route_send(entry->route, payload + record->payload_size,
                                                              record->envelope_size, payload, record->payload_size);
}

static bool forward(tw_session *session, const tw_record *record, const uint8_t *payload) {
    if (record->epoch != session->epoch || (session->ending && record->destination != TW_TO_CLIENT)) {
        return true;
    }
    if (record->destination != TW_TO_DEVICE) {
        return (record->destination == TW_TO_CLIENT ? forward_to_client : forward_to_route)(session, record, payload);
    }
    tw_error error;
    queue_input *queue = find_queue(session, record->number, &error);
    if (queue && tw_inlet_put(&queue->deliveries, payload + record->payload_size, record->envelope_size, payload,
                              record->payload_size, &error)) {
        tw_channel_wake_queue(&session->channel, record->number);
    } else {
        tw_session_end(session, error.message);
    }
    return true;
}

typedef enum {
    DRAINED,
    BLOCKED,
    UNFINISHED
} progress;

static progress transfer_records(tw_session *session, size_t device) {
    bool wake = tw_inlet_advance(&session->queues[device].batches);
    wake |= tw_inlet_advance(&session->queues[device].deliveries);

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
        tw_channel_wake_queue(&session->channel, device);
    }
    return result;
}

// Returns whether anything waits for room.
static bool tend_connections(tw_session *session, bool tick) {
    tw_error error;
    bool blocked = false;
    if (!tw_routes_tend(&session->routes, &session->line, tick, &blocked, &error)) {
        tw_session_interrupt(session, error.message);
    }
    tw_line_flush(&session->line);
    return blocked || (session->line.backlog.unsent_count && !session->line.dropped_at);
}

static void say_farewell(tw_session *session) {
    Tw__Failure failure = TW__FAILURE__INIT;
    failure.message = session->farewell;
    failure.interrupted = session->interrupted;
    const bool late = tw_now() > session->ending_deadline;
    session->was_told =
        (late || has_sent_all(session)) && tw_line_tell(&session->line, &TW_ENVELOPE(FAILURE, failure, &failure));
    if (session->was_told || late || session->line.dropped_at) {
        session->farewell[0] = '\0';
    }
}

static void watch_client(tw_session *session) {
    const tw_line *line = &session->line;
    const bool claimed = atomic_exchange(&usage_table_of(session)->claimed[session->client_slot], false);
    if (session->ending || !line->dropped_at) {
        return;
    }
    if (tw_now() - line->dropped_at >= line->grace) {
        tw_session_end(session, NULL);
    } else if (claimed) {
        tw_log(TW_LOG_INFO, "another client needs the memory of %s", session->name);
        tw_session_end(session, NULL);
    } else if (!session->is_away) {
        tw_log(TW_LOG_INFO, "%s is away; its state is kept for %g s, unless the memory is needed", session->name,
               (double)line->grace / (double)TW_SECOND);
        set_away(session, true);
    }
}

int64_t tw_session_transfer(tw_session *session, bool was_woken) {
    tw_error reason;
    if (was_woken) {
        eventfd_read(session->channel.wake_fd, &(eventfd_t){0});
    }
    if (tw_channel_exit_reason(&session->channel, &reason)) {
        tw_session_end(session, reason.message);
    }
    watch_client(session);
    tend_connections(session, false);
    progress least = DRAINED;
    for (size_t device = 0; device < session->channel.device_count; device++) {
        const progress made = transfer_records(session, device);
        least = TW_MAX(least, made);
    }
    if (session->farewell[0]) {
        say_farewell(session);
    }
    if (least == DRAINED && tend_connections(session, false)) {
        least = BLOCKED;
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
        tw_usage_table_vacate(usage_table_of(session), session->client_slot);
        tw_error cause;
        const bool has_reason = tw_channel_exit_reason(&session->channel, &cause);
        if (!has_reason) {
            tw_describe_exit(status, &cause);
        }
        const bool was_killed = !has_reason && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        (was_killed ? tw_session_interrupt : tw_session_end)(session, cause.message);
    }
}

void tw_session_tick(tw_session *session) {
    tw_session_watch_executor(session);
    if (tw_session_awaits_hangup(session)) {
        tw_line_beat(&session->line, false); // only a failed send shows that the connection has ended
    }
    if (session->ending) {
        return;
    }
    tend_connections(session, true);
    for (size_t i = 0; i < session->senders.count; i++) {
        tw_senders_beat(&session->senders, &session->senders.all[i]);
    }
    tw_line_beat(&session->line, session->suspended);
}
