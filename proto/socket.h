// ZeroMQ sockets as Tensorwire uses them: options, and envelopes with their payloads.
#pragma once

#include <zmq.h>

#include "core/clock.h"
#include "proto/arena.h"

#define TW_HEARTBEAT_INTERVAL (200 * TW_MILLISECOND)

// Destroy the context even if this fails.
TW_MUST_CHECK bool tw_context_create(void **context, tw_error *error);
void tw_context_destroy(void *context);

// With the frame size limit and TCP's keep-alive set, and no lingering.
TW_MUST_CHECK bool tw_socket_create(void **socket, void *context, int type, tw_error *error);

void tw_socket_set(void *socket, int option, int value);

// Sends a small envelope and its payload without blocking. On false, errno says why.
TW_MUST_CHECK bool tw_send(void *socket, const Tw__Envelope *envelope, const void *payload, size_t payload_size);

// A received pair of frames.
typedef struct {
    zmq_msg_t envelope;
    zmq_msg_t payload;
} tw_frames;

void tw_frames_init(tw_frames *frames);
void tw_frames_close(tw_frames *frames);

// Both initialise the frames, which must be closed in any case, and are false when memory runs out. The first leaves
// them to be filled.
TW_MUST_CHECK bool tw_frames_allocate(tw_frames *frames, size_t envelope_size, size_t payload_size);
TW_MUST_CHECK bool tw_frames_pack(tw_frames *frames, const Tw__Envelope *envelope);

// Sends without blocking, and shares the bytes with `frames`, which stay as they are. `flags` is 0 or ZMQ_SNDMORE.
TW_MUST_CHECK bool tw_frames_send(tw_frames *frames, void *socket, int flags);

// Takes the next pair without blocking. False if nothing is waiting. An envelope that ends its message comes with an
// empty payload.
TW_MUST_CHECK bool tw_frames_receive(tw_frames *frames, void *socket);

// Whether the message that the pair came from holds more pairs.
bool tw_frames_more(void *socket);

// Takes a socket monitor's next event and its value without blocking. False if none is waiting.
TW_MUST_CHECK bool tw_receive_event(void *monitor, uint16_t *event, uint32_t *value);

// The envelope, which lives in `arena`; or NULL with `error` set.
TW_MUST_CHECK Tw__Envelope *tw_frames_decode(tw_frames *frames, tw_arena *arena, tw_error *error);
