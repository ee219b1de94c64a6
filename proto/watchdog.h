// ZeroMQ buffers a handshake, or a message of any number of parts, until it is complete, where the front cannot see it.
// The watchdog asks the kernel how much each connection has sent since its last message, and hangs up on excess.
//
// ZeroMQ also retries without a pause when it has no descriptor with which to accept a caller. The watchdog then makes
// room: it gives up a descriptor that it keeps in reserve, and after that hangs up on callers that have sent no
// message.
#pragma once

#include <stdatomic.h>

#include "proto/socket.h"

#define TW_MAX_DESCRIPTORS 4096 // a connection with a higher one is closed at once
#define TW_WATCH_INTERVAL (50 * TW_MILLISECOND)

typedef struct {
    bool open;
    bool is_closing;
    bool is_on_reserve; // it was accepted while no descriptor was free
    uint64_t number;    // in the order of acceptance
    bool has_spoken;    // and so has passed the handshake
    atomic_bool spoke_again;
    uint64_t bytes_by_then;
} tw_watched_connection;

// Starts zeroed.
typedef struct {
    void *monitor;
    size_t open_count;
    int end; // No connection has had this descriptor, or a higher one.
    uint64_t accepted_count;
    bool has_reserve;
    int reserve;
    int64_t next_warning_at; // about a shortage
    tw_watched_connection connections[TW_MAX_DESCRIPTORS];
} tw_watchdog;

// Before the router is bound. Close the watchdog even if this fails.
TW_MUST_CHECK bool tw_watchdog_attach(tw_watchdog *watchdog, void *context, void *router, tw_error *error);
void tw_watchdog_close(tw_watchdog *watchdog);

// From the router's thread, with a frame of each message that it takes.
void tw_watchdog_note(tw_watchdog *watchdog, const zmq_msg_t *frame);

// From one other thread: call whenever the monitor is readable, and at the interval while the watchdog is busy.
bool tw_watchdog_is_busy(const tw_watchdog *watchdog);
void tw_watchdog_follow_events(tw_watchdog *watchdog);
void tw_watchdog_inspect(tw_watchdog *watchdog);
