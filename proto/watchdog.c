#include "proto/watchdog.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "core/log.h"
#include "core/text.h"

#define GREETING_BYTES (16 * TW_KIB) // a handshake and a Hello or Probe take under 1 KiB
#define MESSAGE_BYTES (128 * TW_MIB) // a batch for every device takes 36 MiB

#define MONITOR_NAME "inproc://watchdog"

bool tw_watchdog_attach(tw_watchdog *watchdog, void *context, void *router, tw_error *error) {
    return tw_socket_create(&watchdog->monitor, context, ZMQ_PAIR, error) &&
           ((zmq_socket_monitor(router, MONITOR_NAME, ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED) == 0 &&
             zmq_connect(watchdog->monitor, MONITOR_NAME) == 0) ||
            tw_fail_errno(error, "cannot watch the port"));
}

void tw_watchdog_note(tw_watchdog *watchdog, const zmq_msg_t *frame) {
    const int fd = zmq_msg_get(frame, ZMQ_SRCFD);
    if (fd >= 0 && fd < TW_MAX_DESCRIPTORS) {
        watchdog->connections[fd].spoke_again = true;
    }
}

void tw_watchdog_follow_events(tw_watchdog *watchdog) {
    uint16_t event;
    uint32_t fd;
    while (tw_receive_event(watchdog->monitor, &event, &fd)) {
        const bool accepted = event == ZMQ_EVENT_ACCEPTED;
        if (accepted && fd >= TW_MAX_DESCRIPTORS) {
            shutdown((int)fd, SHUT_RDWR);
        } else if (fd < TW_MAX_DESCRIPTORS && (accepted || event == ZMQ_EVENT_DISCONNECTED)) {
            watchdog->open_count += (size_t)accepted - watchdog->connections[fd].open;
            watchdog->connections[fd].open = accepted;
            watchdog->connections[fd].has_spoken = false;
            watchdog->connections[fd].bytes_by_then = 0;
            if (!accepted) {
                watchdog->connections[fd].spoke_again = false;
            }
        }
    }
}

// A descriptor that has just been reused has received next to nothing, so a late event does no harm.
void tw_watchdog_inspect(tw_watchdog *watchdog) {
    for (int fd = 0; fd < TW_MAX_DESCRIPTORS; fd++) {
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
