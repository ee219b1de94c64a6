#include "client/link/pump.h"

#include <errno.h>
#include <sys/eventfd.h>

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
    int64_t silence;
    bool suspended; // says the worker of its executor
    uint8_t envelope[TW_ENVELOPE_BYTES];
    uint8_t scratch[TW_CHUNK_BYTES];
} pump;

// A send fails only once the connection has ended, and then the worker's last message may tell why. So this leaves
// the reporting to the receiving side.
static void send_frames(pump *self, const void *envelope, size_t envelope_size, const void *payload,
                        size_t payload_size, int flags) {
    tw_link *link = self->link;
    if (tw_send_frames(link->connection.socket, envelope, envelope_size, payload, payload_size, flags)) {
        link->counts.bytes_sent += envelope_size + payload_size;
        link->counts.messages += flags == 0;
    }
}

// Takes over what callers have released. False once the link has failed.
static bool collect(tw_link *link, tw_list *notes) {
    pthread_mutex_lock(&link->lock);
    for (size_t i = 0; i < link->stream_count; i++) {
        tw_list_move(&link->streams[i]->unsent, &link->streams[i]->released);
    }
    tw_list_move(notes, &link->notes);
    const bool alive = !link->failed;
    pthread_mutex_unlock(&link->lock);
    return alive;
}

static void send_notes(pump *self, tw_list *notes) {
    for (tw_note *note; (note = tw_list_pop(notes));) {
        send_frames(self, note->bytes, note->envelope_size, note->bytes + note->envelope_size, note->payload_size, 0);
        free(note);
    }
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
        send_frames(self, self->envelope, envelope_size, filled[i]->payload, filled[i]->payload_size,
                    i + 1 < count ? ZMQ_SNDMORE : 0);
    }
    return true;
}

static bool receive(pump *self, int limit, tw_error *error) {
    tw_link *link = self->link;
    tw_frames frames;
    tw_frames_init(&frames);
    bool sound = true;
    for (int taken = 0; sound && taken < limit && tw_frames_receive(&frames, link->connection.socket); taken++) {
        link->counts.bytes_received += zmq_msg_size(&frames.envelope) + zmq_msg_size(&frames.payload);
        const Tw__Envelope *envelope = tw_frames_decode(&frames, &self->arena, error);
        sound = envelope &&
                tw_inbound_handle(link, envelope, zmq_msg_data(&frames.payload), zmq_msg_size(&frames.payload), error);
        self->suspended =
            sound && envelope->body_case == TW__ENVELOPE__BODY_HEARTBEAT && envelope->heartbeat->suspended;
        self->silence = self->suspended ? self->silence : 0;
    }
    tw_frames_close(&frames);
    return sound;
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
    const int64_t nap = more_to_send ? 0 : TW_MIN(TW_HEARTBEAT_INTERVAL, link->settings->timeout - self->silence);
    if (zmq_poll(items, SOURCES, tw_poll_timeout(start + nap)) < 0 && errno != EINTR) {
        return tw_fail_errno(error, "cannot wait for messages");
    }
    // Time in which this process did not run (it was suspended, or the machine slept) is no silence of the worker's.
    self->silence += TW_MIN(tw_now() - start, nap + TW_MILLISECOND);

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
    if (ended) {
        return tw_fail(error, TW_UNAVAILABLE, "the connection was lost: the worker was stopped, or the network failed");
    }
    return self->silence < link->settings->timeout ||
           tw_fail(error, TW_UNAVAILABLE, "%s for %g s (TENSORWIRE_TIMEOUT)",
                   self->suspended ? "its executor has been suspended" : "no sign of life",
                   (double)link->settings->timeout / (double)TW_SECOND);
}

static void serve(pump *self) {
    tw_list notes = {0};
    tw_error error;
    while (collect(self->link, &notes)) {
        bool more;
        send_notes(self, &notes);
        if (!send_batches(self, &more, &error) || !listen_once(self, more, &error)) {
            tw_link_fail(self->link, &error);
        }
    }
    while (notes.count) {
        free(tw_list_pop(&notes));
    }
}

static void abandon_requests(tw_stream *stream) {
    tw_uploads_abandon(stream);
    tw_list *lists[] = {&stream->released, &stream->unsent, &stream->questions, &stream->reads, &stream->receives};
    for (size_t i = 0; i < TW_COUNT(lists); i++) {
        while (lists[i]->count) {
            tw_stream_retire(stream, tw_list_pop(lists[i]));
        }
    }
}

void *tw_pump_run(void *argument) {
    tw_link *link = argument;
    pthread_setname_np(pthread_self(), "tensorwire");
    pump *self = tw_new(pump);
    if (self) {
        self->link = link;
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

    // Nothing is queued on a failed link, so after this flush the lists are this thread's alone.
    tw_link_flush(link);
    while (link->notes.count) {
        free(tw_list_pop(&link->notes));
    }
    for (size_t i = 0; i < link->stream_count; i++) {
        abandon_requests(link->streams[i]);
    }
    tw_progress_close(link);
    if (tw_send(link->connection.socket, &TW_ENVELOPE(GOODBYE, goodbye, &(Tw__Nothing)TW__NOTHING__INIT), NULL, 0)) {
        tw_socket_set(link->connection.socket, ZMQ_LINGER, GOODBYE_MS);
    }
    tw_connection_close(&link->connection);
    return NULL;
}
