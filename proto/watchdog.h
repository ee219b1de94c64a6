// ZeroMQ buffers a handshake, or a message of any number of parts, until it is complete, where the front cannot see it.
// The watchdog asks the kernel how much each connection has sent since its last message, and hangs up on excess.
#pragma once

#include <stdatomic.h>

#include "proto/socket.h"

#define TW_MAX_DESCRIPTORS 4096 // a connection with a higher one is closed at once
#define TW_WATCH_INTERVAL (50 * TW_MILLISECOND)

// Starts zeroed.
typedef struct {
    void *monitor;
    size_t open_count;
    struct {
        bool open;
        bool has_spoken; // and so has passed the handshake
        atomic_bool spoke_again;
        uint64_t bytes_by_then;
    } connections[TW_MAX_DESCRIPTORS];
} tw_watchdog;

// Before the router is bound.
TW_MUST_CHECK bool tw_watchdog_attach(tw_watchdog *watchdog, void *context, void *router, tw_error *error);

// From the router's thread, with a frame of each message that it takes.
void tw_watchdog_note(tw_watchdog *watchdog, const zmq_msg_t *frame);

// From one other thread: call whenever the monitor is readable, and at the interval while connections are open.
void tw_watchdog_follow_events(tw_watchdog *watchdog);
void tw_watchdog_inspect(tw_watchdog *watchdog);
