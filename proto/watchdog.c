#include "proto/watchdog.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/file.h"
#include "core/log.h"
#include "core/text.h"

#define GREETING_BYTES (16 * TW_KIB) // a handshake and a Hello or Probe take under 1 KiB
#define MESSAGE_BYTES (128 * TW_MIB) // a batch for every device takes 36 MiB

#define MONITOR_NAME "inproc://watchdog"
#define WATCHED_EVENTS (ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_ACCEPT_FAILED | ZMQ_EVENT_DISCONNECTED)
#define EVENTS_PER_TURN 4096
#define WARNING_INTERVAL (60 * TW_SECOND)

static bool take_reserve(tw_watchdog *watchdog) {
    if (!watchdog->has_reserve && (watchdog->reserve = eventfd(0, EFD_CLOEXEC)) >= 0) {
        watchdog->has_reserve = true;
        for (int fd = 0; fd < watchdog->end; fd++) {
            watchdog->connections[fd].is_on_reserve = false;
        }
    }
    return watchdog->has_reserve;
}

bool tw_watchdog_attach(tw_watchdog *watchdog, void *context, void *router, tw_error *error) {
    return tw_socket_create(&watchdog->monitor, context, ZMQ_PAIR, error) &&
           ((take_reserve(watchdog) && zmq_socket_monitor(router, MONITOR_NAME, WATCHED_EVENTS) == 0 &&
             zmq_connect(watchdog->monitor, MONITOR_NAME) == 0) ||
            tw_fail_errno(error, "cannot watch the port"));
}

void tw_watchdog_close(tw_watchdog *watchdog) {
    if (watchdog->monitor) {
        zmq_close(watchdog->monitor);
    }
    if (watchdog->has_reserve) {
        close(watchdog->reserve);
    }
}

void tw_watchdog_note(tw_watchdog *watchdog, const zmq_msg_t *frame) {
    const int fd = zmq_msg_get(frame, ZMQ_SRCFD);
    if (fd >= 0 && fd < TW_MAX_DESCRIPTORS) {
        watchdog->connections[fd].spoke_again = true;
    }
}

bool tw_watchdog_is_busy(const tw_watchdog *watchdog) {
    return watchdog->open_count || !watchdog->has_reserve;
}

static bool is_time_to_warn(tw_watchdog *watchdog) {
    const bool is_time = tw_now() >= watchdog->next_warning_at;
    watchdog->next_warning_at = is_time ? tw_now() + WARNING_INTERVAL : watchdog->next_warning_at;
    return is_time;
}

// The oldest connection that no session can miss, or -1.
static int find_expendable(const tw_watchdog *watchdog) {
    int oldest = -1;
    for (int fd = 0; fd < watchdog->end; fd++) {
        const tw_watched_connection *connection = &watchdog->connections[fd];
        if (connection->open && (connection->is_on_reserve || !(connection->has_spoken || connection->spoke_again)) &&
            (oldest < 0 || connection->number < watchdog->connections[oldest].number)) {
            oldest = fd;
        }
    }
    return oldest;
}

// The caller that gets in can then be told why it is refused.
static void make_room(tw_watchdog *watchdog, int cause) {
    if (is_time_to_warn(watchdog)) {
        tw_error error;
        errno = cause;
        tw_error_set_errno(&error, "cannot accept a connection");
        tw_log(TW_LOG_WARN, "%s", error.message);
    }
    if (watchdog->has_reserve) {
        close(watchdog->reserve);
        watchdog->has_reserve = false;
        return;
    }
    const int fd = find_expendable(watchdog);
    if (fd < 0) {
        // ZeroMQ's thread blocks once the monitor's queue is full, so this pause is shared by it.
        tw_sleep(TW_WATCH_INTERVAL);
    } else if (!watchdog->connections[fd].is_closing) {
        watchdog->connections[fd].is_closing = true;
        shutdown(fd, SHUT_RDWR);
    }
}

static void follow_connection(tw_watchdog *watchdog, uint32_t fd, bool accepted) {
    if (fd >= TW_MAX_DESCRIPTORS) {
        if (accepted && shutdown((int)fd, SHUT_RDWR) == 0 && is_time_to_warn(watchdog)) {
            tw_log(TW_LOG_WARN, "closed a connection, because the worker is at its limit of %d file descriptors",
                   TW_MAX_DESCRIPTORS);
        }
        return;
    }
    tw_watched_connection *connection = &watchdog->connections[fd];
    watchdog->end = TW_MAX(watchdog->end, (int)fd + 1);
    watchdog->open_count += (size_t)accepted - connection->open;
    connection->open = accepted;
    connection->is_closing = false;
    connection->has_spoken = false;
    connection->bytes_by_then = 0;
    if (accepted) {
        connection->number = watchdog->accepted_count++;
        connection->is_on_reserve = !take_reserve(watchdog);
    } else {
        connection->spoke_again = false;
    }
}

void tw_watchdog_follow_events(tw_watchdog *watchdog) {
    uint16_t event;
    uint32_t value;
    // Any other event shows that the failures before it are out of date.
    int accept_error = 0;
    for (int taken = 0; taken < EVENTS_PER_TURN && tw_receive_event(watchdog->monitor, &event, &value); taken++) {
        accept_error = event == ZMQ_EVENT_ACCEPT_FAILED ? (int)value : 0;
        if (event != ZMQ_EVENT_ACCEPT_FAILED) {
            follow_connection(watchdog, value, event == ZMQ_EVENT_ACCEPTED);
        }
    }
    if (accept_error == EMFILE || accept_error == ENFILE) {
        make_room(watchdog, accept_error);
    }
}

// A descriptor that has just been reused has received next to nothing, so a late event does no harm.
void tw_watchdog_inspect(tw_watchdog *watchdog) {
    tw_error ignored;
    // The last free descriptor is left to ZeroMQ, for which it may have just been freed.
    if (!watchdog->has_reserve && tw_check_descriptors(2, &ignored)) {
        take_reserve(watchdog);
    }
    for (int fd = 0; fd < watchdog->end; fd++) {
        struct tcp_info counts = {0};
        if (!watchdog->connections[fd].open ||
            getsockopt(fd, IPPROTO_TCP, TCP_INFO, &counts, &(socklen_t){sizeof counts}) != 0) {
            continue;
        }
        if (atomic_exchange(&watchdog->connections[fd].spoke_again, false)) {
            watchdog->connections[fd].has_spoken = true;
            watchdog->connections[fd].bytes_by_then = counts.tcpi_bytes_received;
        }
        const uint64_t limit = watchdog->connections[fd].has_spoken ? MESSAGE_BYTES : GREETING_BYTES;
        if (counts.tcpi_bytes_received > watchdog->connections[fd].bytes_by_then + limit) {
            tw_log(watchdog->connections[fd].has_spoken ? TW_LOG_WARN : TW_LOG_DEBUG,
                   "closed a connection whose message was past the limit of %s", tw_size_text(limit).text);
            shutdown(fd, SHUT_RDWR);
            watchdog->connections[fd].bytes_by_then = counts.tcpi_bytes_received;
        }
    }
}
