#include "proto/transport.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "core/memory.h"

struct tw_alarm {
    int event_fd;
    int timer_fd;
};

bool tw_transport_tell(const tw_transport *transport, tw_connection *connection, const Tw__Envelope *envelope) {
    tw_frames frames;
    const bool sent = tw_frames_pack(&frames, envelope) && transport->send(connection, &frames, false);
    tw_frames_close(&frames);
    return sent;
}

bool tw_port_tell(const tw_port *port, const tw_peer *peer, const Tw__Envelope *envelope) {
    tw_frames frames;
    const bool sent = tw_frames_pack(&frames, envelope) && port->transport->send_to(port->listener, peer, &frames);
    const int cause = errno;
    tw_frames_close(&frames);
    errno = cause;
    return sent;
}

// ---- ZeroMQ

static bool send_frames(tw_connection *connection, tw_frames *frames, bool more) {
    return tw_frames_send(frames, connection->socket, more ? ZMQ_SNDMORE : 0);
}

static bool receive_frames(tw_connection *connection, tw_frames *frames) {
    return tw_frames_receive(frames, connection->socket);
}

// Asking also resets the socket's descriptor, which ZeroMQ makes readable only when something changes.
static bool has_input(tw_connection *connection) {
    int events = 0;
    while (zmq_getsockopt(connection->socket, ZMQ_EVENTS, &events, &(size_t){sizeof events}) != 0 && errno == EINTR) {
    }
    return events & ZMQ_POLLIN;
}

static bool has_ended(tw_connection *connection) {
    return connection->has_ended || tw_connection_ended(connection);
}

static void linger(tw_connection *connection, int64_t duration) {
    tw_socket_set(connection->socket, ZMQ_LINGER, (int)(duration / TW_MILLISECOND));
}

static bool open_alarm(tw_alarm **alarm, tw_error *error) {
    if (!(*alarm = tw_new(tw_alarm))) {
        return tw_fail_memory(error);
    }
    (*alarm)->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    (*alarm)->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    return ((*alarm)->event_fd >= 0 && (*alarm)->timer_fd >= 0) || tw_fail_errno(error, "cannot create a timer");
}

static void close_alarm(tw_alarm *alarm) {
    if (alarm) {
        close(alarm->event_fd);
        close(alarm->timer_fd);
        free(alarm);
    }
}

static void ring(tw_alarm *alarm) {
    eventfd_write(alarm->event_fd, 1);
}

static void set_timer(tw_alarm *alarm, int64_t delay) {
    timerfd_settime(alarm->timer_fd, 0, &(struct itimerspec){.it_value = tw_timespec(delay)}, NULL);
}

// This polls ZeroMQ's descriptors and not its sockets, which is what leaves the sockets free for another thread.
static void wait_for_news(const tw_connection *connection, tw_alarm *alarm, int64_t deadline) {
    struct pollfd sources[] = {
        {alarm ? alarm->event_fd : -1, POLLIN, 0},
        {alarm ? alarm->timer_fd : -1, POLLIN, 0},
        {connection->socket_fd, POLLIN, 0},
        {connection->monitor_fd, POLLIN, 0},
    };
    poll(sources, TW_COUNT(sources), tw_poll_timeout(deadline));
    // The event and the timer both hold a count of eight bytes, and reading it silences them.
    for (size_t i = 0; i < 2; i++) {
        if (sources[i].revents) {
            eventfd_read(sources[i].fd, &(eventfd_t){0});
        }
    }
}

const tw_transport tw_zeromq_transport = {
    .open_context = tw_context_create,
    .close_context = tw_context_destroy,
    .connect = tw_connection_open,
    .disconnect = tw_connection_close,
    .send = send_frames,
    .receive = receive_frames,
    .has_input = has_input,
    .has_ended = has_ended,
    .quiet_time = tw_connection_quiet_time,
    .linger = linger,
    .open_alarm = open_alarm,
    .close_alarm = close_alarm,
    .ring = ring,
    .set_timer = set_timer,
    .wait = wait_for_news,
    .receive_from = tw_listener_receive_from,
    .receive_frames = tw_listener_receive_frames,
    .send_to = tw_listener_send,
};
