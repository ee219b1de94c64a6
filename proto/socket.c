#include "proto/socket.h"

#include <errno.h>
#include <string.h>

#include "core/file.h"
#include "core/text.h"

// What CURVE adds to a frame counts against ZeroMQ's limit.
#define CURVE_OVERHEAD 64

// A connection to a machine that has vanished ends after about this long.
#define VANISHED_SECONDS 120

// The context's mailbox, a mailbox and an epoll instance for each of its two threads, and one socket's mailbox.
#define CONTEXT_DESCRIPTORS 6

// ZeroMQ starts its threads with the first socket, and aborts if they get no descriptors. So they are started here,
// right after the check, and not at some later time when descriptors may be short.
bool tw_context_create(void **context, tw_error *error) {
    *context = NULL;
    if (!tw_check_descriptors(CONTEXT_DESCRIPTORS, error)) {
        return false;
    }
    *context = zmq_ctx_new();
    void *first_socket = *context ? zmq_socket(*context, ZMQ_PAIR) : NULL;
    return (first_socket && zmq_close(first_socket) == 0) || tw_fail_errno(error, "cannot start ZeroMQ");
}

void tw_context_destroy(void *context) {
    while (context && zmq_ctx_term(context) != 0 && errno == EINTR) {
    }
}

bool tw_socket_create(void **socket, void *context, int type, tw_error *error) {
    *socket = zmq_socket(context, type);
    if (!*socket) {
        return tw_fail_errno(error, "cannot create a socket");
    }
    const int64_t largest_frame = TW_CHUNK_BYTES + CURVE_OVERHEAD;
    zmq_setsockopt(*socket, ZMQ_MAXMSGSIZE, &largest_frame, sizeof largest_frame);
    tw_socket_set(*socket, ZMQ_LINGER, 0);
    tw_socket_set(*socket, ZMQ_TCP_KEEPALIVE, 1);
    tw_socket_set(*socket, ZMQ_TCP_KEEPALIVE_IDLE, VANISHED_SECONDS / 2);
    tw_socket_set(*socket, ZMQ_TCP_KEEPALIVE_INTVL, VANISHED_SECONDS / 12);
    tw_socket_set(*socket, ZMQ_TCP_MAXRT, VANISHED_SECONDS * 1000);
    return true;
}

void tw_socket_set(void *socket, int option, int value) {
    zmq_setsockopt(socket, option, &value, sizeof value);
}

// ZeroMQ's calls fail with EINTR when a signal arrives, even those that do not block.
static bool send_frame(void *socket, const void *data, size_t size, int flags) {
    while (zmq_send(socket, data, size, flags | ZMQ_DONTWAIT) < 0) {
        if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

static bool receive_frame(zmq_msg_t *frame, void *socket) {
    while (zmq_msg_recv(frame, socket, ZMQ_DONTWAIT) < 0) {
        if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

bool tw_send(void *socket, const Tw__Envelope *envelope, const void *payload, size_t payload_size) {
    uint8_t packed[2048];
    if (tw__envelope__get_packed_size(envelope) > sizeof packed) {
        errno = EMSGSIZE;
        return false;
    }
    return send_frame(socket, packed, tw__envelope__pack(envelope, packed), ZMQ_SNDMORE) &&
           send_frame(socket, payload, payload_size, 0);
}

void tw_frames_init(tw_frames *frames) {
    zmq_msg_init(&frames->envelope);
    zmq_msg_init(&frames->payload);
}

void tw_frames_close(tw_frames *frames) {
    zmq_msg_close(&frames->envelope);
    zmq_msg_close(&frames->payload);
}

static bool allocate_frame(zmq_msg_t *frame, size_t size) {
    if (zmq_msg_init_size(frame, size) != 0) {
        zmq_msg_init(frame);
        return false;
    }
    return true;
}

bool tw_frames_allocate(tw_frames *frames, size_t envelope_size, size_t payload_size) {
    tw_frames_init(frames);
    return allocate_frame(&frames->envelope, envelope_size) && allocate_frame(&frames->payload, payload_size);
}

bool tw_frames_pack(tw_frames *frames, const Tw__Envelope *envelope) {
    if (!tw_frames_allocate(frames, tw__envelope__get_packed_size(envelope), 0)) {
        return false;
    }
    tw__envelope__pack(envelope, zmq_msg_data(&frames->envelope));
    return true;
}

static bool send_shared(zmq_msg_t *frame, void *socket, int flags) {
    zmq_msg_t shared;
    zmq_msg_init(&shared);
    zmq_msg_copy(&shared, frame);
    while (zmq_msg_send(&shared, socket, flags | ZMQ_DONTWAIT) < 0) {
        if (errno != EINTR) {
            zmq_msg_close(&shared);
            return false;
        }
    }
    return true;
}

bool tw_frames_send(tw_frames *frames, void *socket, int flags) {
    return send_shared(&frames->envelope, socket, ZMQ_SNDMORE) && send_shared(&frames->payload, socket, flags);
}

bool tw_frames_receive(tw_frames *frames, void *socket) {
    tw_frames_close(frames);
    tw_frames_init(frames);
    return receive_frame(&frames->envelope, socket) &&
           (!zmq_msg_more(&frames->envelope) || receive_frame(&frames->payload, socket));
}

bool tw_frames_more(void *socket) {
    int more = 0;
    size_t size = sizeof more;
    zmq_getsockopt(socket, ZMQ_RCVMORE, &more, &size);
    return more;
}

bool tw_receive_event(void *monitor, uint16_t *event, uint32_t *value) {
    tw_frames frames;
    tw_frames_init(&frames);
    const bool received =
        tw_frames_receive(&frames, monitor) && zmq_msg_size(&frames.envelope) == sizeof *event + sizeof *value;
    if (received) {
        const uint8_t *bytes = zmq_msg_data(&frames.envelope);
        memcpy(event, bytes, sizeof *event);
        memcpy(value, bytes + sizeof *event, sizeof *value);
    }
    tw_frames_close(&frames);
    return received;
}

Tw__Envelope *tw_frames_decode(tw_frames *frames, tw_arena *arena, tw_error *error) {
    const size_t envelope_size = zmq_msg_size(&frames->envelope);
    const size_t payload_size = zmq_msg_size(&frames->payload);
    if (envelope_size > TW_ENVELOPE_BYTES || payload_size > TW_CHUNK_BYTES) {
        tw_error_set(error, TW_EXHAUSTED,
                     "an envelope of %zu bytes with a payload of %zu is past the limits of %s and %s", envelope_size,
                     payload_size, tw_size_text(TW_ENVELOPE_BYTES).text, tw_size_text(TW_CHUNK_BYTES).text);
        return NULL;
    }
    tw_arena_reset(arena);
    return tw_arena_decode(arena, &tw__envelope__descriptor, zmq_msg_data(&frames->envelope), envelope_size, error);
}
