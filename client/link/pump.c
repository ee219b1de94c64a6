#include "client/link/pump.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "client/link/greeting.h"
#include "client/link/inbound.h"
#include "client/link/progress.h"
#include "client/link/uploads.h"
#include "core/memory.h"

#define GOODBYE_MS 200
#define MESSAGES_PER_TURN 64

typedef struct {
    tw_link *link;
    tw_arena arena;
    tw_coder coder;
    tw_batch *batches[TW_MAX_DEVICES];
    bool suspended; // says the worker of its executor
    int64_t patience;
    int64_t silence_when_dialled;
    uint64_t receipts_when_dialled;
    uint8_t envelope[TW_ENVELOPE_BYTES];
    uint8_t scratch[TW_CHUNK_BYTES];
} pump;

static bool add_to_backlog(tw_link *link, const void *envelope, size_t envelope_size, const void *payload,
                           size_t payload_size, tw_error *error) {
    link->counts.bytes_sent += envelope_size + payload_size;
    return tw_backlog_add(&link->backlog, envelope, envelope_size, payload, payload_size, error);
}

// The last `together` envelopes make one message. A send fails only once the connection has ended, and then the
// worker's last message may tell why. So this leaves the reporting to the receiving side.
static void send_backlog(tw_link *link, size_t together) {
    tw_backlog *backlog = &link->backlog;
    while (backlog->unsent_count) {
        const int flags = backlog->unsent_count > 1 && backlog->unsent_count <= together ? ZMQ_SNDMORE : 0;
        if (!tw_backlog_send(backlog, link->connection.socket, flags)) {
            return;
        }
        link->counts.messages += flags == 0;
    }
}

// Takes over what callers have released. False once the link is stopping.
static bool collect(tw_link *link, tw_list *notes) {
    pthread_mutex_lock(&link->lock);
    for (size_t i = 0; i < link->stream_count; i++) {
        tw_list_move(&link->streams[i]->unsent, &link->streams[i]->released);
    }
    tw_list_move(notes, &link->notes);
    const bool going = !link->failed && !link->halted;
    pthread_mutex_unlock(&link->lock);
    return going;
}

static bool take_notes(tw_link *link, tw_list *notes, tw_error *error) {
    bool added = true;
    for (tw_note *note; added && (note = tw_list_pop(notes)); free(note)) {
        added = add_to_backlog(link, note->bytes, note->envelope_size, note->bytes + note->envelope_size,
                               note->payload_size, error);
    }
    return added;
}

// Sends one message, with a batch for each stream that has something to send.
static bool send_batches(pump *self, bool *more, tw_error *error) {
    tw_link *link = self->link;
    tw_batch *filled[TW_MAX_DEVICES];
    size_t count = 0;
    *more = false;
    for (size_t i = 0; i < link->stream_count; i++) {
        tw_stream *stream = link->streams[i];
        tw_batch *batch = self->batches[i];
        if (!batch) {
            if (!(batch = self->batches[i] = tw_new(tw_batch))) {
                return tw_fail_memory(error);
            }
            batch->stream = stream;
            batch->coder = &self->coder;
            batch->scratch = self->scratch;
        }
        if (!tw_batch_fill(batch, error)) {
            return false;
        }
        if (batch->count) {
            filled[count++] = batch;
            *more |= stream->unsent.count || stream->missed.count;
        }
    }
    for (size_t i = 0; i < count; i++) {
        const size_t envelope_size = tw_batch_seal(filled[i], self->envelope);
        if (!add_to_backlog(link, self->envelope, envelope_size, filled[i]->payload, filled[i]->payload_size, error)) {
            return false;
        }
    }
    send_backlog(link, count);
    return true;
}

static void acknowledge(tw_link *link) {
    Tw__Heartbeat heartbeat = tw_receipts_acknowledge(&link->receipts);
    if (link->session) {
        // This fails only on a connection that has ended, and the next Hello has the count too.
        const bool sent = tw_send(link->connection.socket, &TW_ENVELOPE(HEARTBEAT, heartbeat, &heartbeat), NULL, 0);
        (void)sent;
    }
}

static bool receive(pump *self, int limit, tw_error *error) {
    tw_link *link = self->link;
    tw_frames frames;
    tw_frames_init(&frames);
    bool sound = true;
    for (int taken = 0; taken < limit && tw_frames_receive(&frames, link->connection.socket); taken++) {
        link->counts.bytes_received += zmq_msg_size(&frames.envelope) + zmq_msg_size(&frames.payload);
        const Tw__Envelope *envelope = tw_frames_decode(&frames, &self->arena, error);
        sound = envelope &&
                tw_inbound_handle(link, envelope, zmq_msg_data(&frames.payload), zmq_msg_size(&frames.payload), error);
        if (!sound) {
            break;
        }
        const bool is_heartbeat = envelope->body_case == TW__ENVELOPE__BODY_HEARTBEAT;
        self->suspended = is_heartbeat && envelope->heartbeat->suspended;
        link->silence = self->suspended ? link->silence : 0;
        self->silence_when_dialled = 0;
        if (tw_receipts_note(&link->receipts, envelope, &frames) ||
            (is_heartbeat && link->receipts.unacknowledged_cost)) {
            acknowledge(link);
        }
    }
    tw_frames_close(&frames);
    return sound;
}

// A link that is merely slow looks silent while a large frame crosses it. So patience grows until something arrives.
static void reconnect(pump *self, const tw_error *trouble, bool was_silent) {
    tw_link *link = self->link;
    self->patience *= was_silent && link->receipts.count == self->receipts_when_dialled ? 2 : 1;
    tw_reconnect(link, trouble);
    self->receipts_when_dialled = link->receipts.count;
    self->silence_when_dialled = link->silence;
}

static bool watch_connection(pump *self, bool ended, tw_error *error) {
    tw_link *link = self->link;
    const bool can_resume = link->session && link->phase != TW_LINK_GREETING;
    const int64_t limit = can_resume ? tw_longest_absence(link->settings) : link->settings->timeout;
    const bool is_late = link->silence >= limit;
    if (ended) {
        tw_error_set(error, TW_UNAVAILABLE, "the connection was lost: the worker was stopped, or the network failed");
    } else if (can_resume && !self->suspended &&
               (is_late || link->silence - self->silence_when_dialled >= self->patience)) {
        tw_error_set(error, TW_UNAVAILABLE, "the connection has fallen silent");
    } else if (is_late) {
        tw_error_set(error, TW_UNAVAILABLE, "%s for %g s (TENSORWIRE_TIMEOUT)",
                     self->suspended ? "its executor has been suspended" : "no sign of life",
                     (double)limit / (double)TW_SECOND);
        return tw_link_lose(link, TW_LOST_CONTACT, error);
    } else {
        return true;
    }
    if (!can_resume) {
        return tw_link_lose(link, TW_LOST_CONTACT, error);
    }
    reconnect(self, error, !ended);
    return true;
}

// Sleeps until there is something to do, and deals with all but sending.
static bool listen_once(pump *self, bool more_to_send, tw_error *error) {
    tw_link *link = self->link;
    enum {
        WORKER,
        MONITOR,
        CALLERS,
        HOLD_TIMER,
        SOURCES
    };
    zmq_pollitem_t items[SOURCES] = {
        [WORKER] = {.socket = link->connection.socket, .events = ZMQ_POLLIN},
        [MONITOR] = {.socket = link->connection.monitor, .events = ZMQ_POLLIN},
        [CALLERS] = {.fd = link->wake_fd, .events = ZMQ_POLLIN},
        [HOLD_TIMER] = {.fd = link->hold_timer, .events = ZMQ_POLLIN},
    };
    const int64_t start = tw_now();
    const int64_t nap =
        more_to_send ? 0 : TW_MIN(TW_HEARTBEAT_INTERVAL, TW_MAX(link->settings->timeout - link->silence, 0));
    if (zmq_poll(items, SOURCES, tw_poll_timeout(start + nap)) < 0 && errno != EINTR) {
        return tw_fail_errno(error, "cannot wait for messages");
    }
    // Time in which this process did not run (it was suspended, or the machine slept) is no silence of the worker's.
    link->silence += TW_MIN(tw_now() - start, nap + TW_MILLISECOND);

    if (items[CALLERS].revents) {
        eventfd_read(link->wake_fd, &(eventfd_t){0});
    }
    if (items[HOLD_TIMER].revents) {
        tw_link_flush(link);
    }
    const bool ended = items[MONITOR].revents && tw_connection_ended(&link->connection);
    if ((items[WORKER].revents || ended) && !receive(self, ended ? INT32_MAX : MESSAGES_PER_TURN, error)) {
        return false;
    }
    return watch_connection(self, ended, error);
}

static void serve(pump *self) {
    tw_link *link = self->link;
    tw_list notes = {0};
    tw_error error;
    tw_greet(link);
    while (collect(link, &notes)) {
        bool more = false;
        const bool sent =
            link->phase != TW_LINK_OPEN || (take_notes(link, &notes, &error) && send_batches(self, &more, &error));
        if ((!sent || !listen_once(self, more, &error)) && link->loss == TW_NOT_LOST) {
            tw_link_fail(link, &error);
        }
    }
    while (notes.count) {
        free(tw_list_pop(&notes));
    }
}

void tw_pump_empty(tw_link *link, tw_list *owed) {
    pthread_mutex_lock(&link->lock);
    while (link->notes.count) {
        free(tw_list_pop(&link->notes));
    }
    pthread_mutex_unlock(&link->lock);
    for (size_t i = 0; i < link->stream_count; i++) {
        tw_stream_empty(link->streams[i], owed);
    }
    tw_progress_close(link);
    tw_backlog_clear(&link->backlog);
    link->receipts = (tw_receipts){0};
    link->phase = TW_LINK_GREETING;
}

void tw_pump_close(tw_link *link) {
    if (link->is_closed) {
        return;
    }
    link->is_closed = true;
    tw_pump_empty(link, NULL);
    if (tw_send(link->connection.socket, &TW_ENVELOPE(GOODBYE, goodbye, &(Tw__Nothing)TW__NOTHING__INIT), NULL, 0)) {
        tw_socket_set(link->connection.socket, ZMQ_LINGER, GOODBYE_MS);
    }
    tw_connection_close(&link->connection);
}

void *tw_pump_run(void *argument) {
    tw_link *link = argument;
    pthread_setname_np(pthread_self(), "tensorwire");
    pump *self = tw_new(pump);
    if (self) {
        self->link = link;
        self->patience = tw_patience(link->settings->timeout);
        self->receipts_when_dialled = UINT64_MAX;
        serve(self);
        for (size_t i = 0; i < TW_MAX_DEVICES; i++) {
            free(self->batches[i]);
        }
        tw_coder_free(&self->coder);
        tw_arena_free(&self->arena);
        free(self);
    } else {
        tw_link_fail_for_memory(link);
    }
    tw_error failure;
    if (!tw_link_check(link, &failure)) {
        tw_pump_close(link);
    }
    return NULL;
}
