// How the client and a worker's sessions reach the network. The product passes them ZeroMQ, and the simulation passes
// them a network that it can break. Nothing here blocks, except connect(), wait() and close_context().
#pragma once

#include "proto/connection.h"
#include "proto/listener.h"

// Lets any thread end another's wait(), at once or after a delay.
typedef struct tw_alarm tw_alarm;

typedef struct {
    // A context does the encryption and the system calls of its connections, on a thread of its own. Close it even if
    // opening fails, and only after its connections.
    bool (*open_context)(void **context, tw_error *error);
    void (*close_context)(void *context);

    // These are like the functions of proto/connection.h. A connection belongs to one thread at a time.
    bool (*connect)(tw_connection *connection, void *context, const tw_address *address, const tw_keyring *keyring,
                    int queue_limit, int64_t timeout, tw_error *error);
    void (*disconnect)(tw_connection *connection);

    // With `more`, the next frames belong to the same message. False if there is no room, or no connection any more.
    bool (*send)(tw_connection *connection, tw_frames *frames, bool more);
    bool (*receive)(tw_connection *connection, tw_frames *frames);
    bool (*has_input)(tw_connection *connection);
    bool (*has_ended)(tw_connection *connection);
    int64_t (*quiet_time)(const tw_connection *connection);

    // Gives what has been sent this long to leave after the connection is closed.
    void (*linger)(tw_connection *connection, int64_t duration);

    // Closing accepts NULL. A delay of 0 cancels the timer.
    bool (*open_alarm)(tw_alarm **alarm, tw_error *error);
    void (*close_alarm)(tw_alarm *alarm);
    void (*ring)(tw_alarm *alarm);
    void (*set_timer)(tw_alarm *alarm, int64_t delay);

    // Sleeps until the deadline, the alarm (which may be NULL), or something new on the connection. Call it only after
    // has_input() and has_ended() have both said no.
    //
    // Another thread may send meanwhile. Sending can use up the signal that new input gives, so that thread must then
    // call has_input(), and ring the alarm if there is any.
    void (*wait)(const tw_connection *connection, tw_alarm *alarm, int64_t deadline);

    // These are like the functions of proto/listener.h.
    bool (*receive_from)(tw_listener *listener, tw_peer *peer);
    bool (*receive_frames)(tw_listener *listener, tw_frames *frames);
    bool (*send_to)(tw_listener *listener, const tw_peer *peer, tw_frames *frames);
} tw_transport;

extern const tw_transport tw_zeromq_transport;

// Sends one envelope that has no payload, and that need not arrive.
bool tw_transport_tell(const tw_transport *transport, tw_connection *connection, const Tw__Envelope *envelope);

// A worker's listener, with the transport that it belongs to.
typedef struct {
    const tw_transport *transport;
    tw_listener *listener;
} tw_port;

// The same as tw_transport_tell(), for a peer of the port. On false, errno is as for tw_listener_send().
bool tw_port_tell(const tw_port *port, const tw_peer *peer, const Tw__Envelope *envelope);
