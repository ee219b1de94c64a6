// A worker's one port: a ROUTER that admits only callers with the first key of the keyring.
#pragma once

#include "proto/address.h"
#include "proto/keys.h"
#include "proto/socket.h"

typedef struct tw_listener tw_listener;

// ZeroMQ's name for one connection.
typedef struct {
    uint8_t size;
    uint8_t bytes[255];
} tw_peer;

// A NULL host means all interfaces, and port 0 any free one. From here on a thread of its own checks
// keys, and closes connections that send too much without completing a message.
TW_MUST_CHECK bool tw_listener_open(tw_listener **listener, const char *host, uint16_t port, const tw_keyring *keyring,
                                    tw_error *error);

// Gives messages that are still queued a moment to leave. Accepts NULL.
void tw_listener_close(tw_listener *listener);

const tw_address *tw_listener_address(const tw_listener *listener);
void *tw_listener_socket(const tw_listener *listener);

// Starts on the next message. False if none is waiting.
TW_MUST_CHECK bool tw_listener_receive_from(tw_listener *listener, tw_peer *peer);

// That message's next pair of frames. False after its last.
TW_MUST_CHECK bool tw_listener_receive_frames(tw_listener *listener, tw_frames *frames);

// Sends a message of one pair of frames. On false, errno is EAGAIN if the peer is not keeping up, and EHOSTUNREACH if
// it is gone.
TW_MUST_CHECK bool tw_listener_send(tw_listener *listener, const tw_peer *peer, tw_frames *frames);

bool tw_peer_equals(const tw_peer *a, const tw_peer *b);
