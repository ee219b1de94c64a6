#include "worker/front/systemd.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/log.h"
#include "core/text.h"

#define RETRY_TIME (250 * TW_MILLISECOND)
#define PINGS_PER_PERIOD 3

static bool connect_to(tw_systemd *manager, const char *name, tw_error *error) {
    const size_t length = strlen(name);
    if ((name[0] != '/' && name[0] != '@') || length >= sizeof manager->address.sun_path) {
        return tw_fail(error, TW_INVALID, "'%s' is not the address of a local socket", name);
    }
    manager->address.sun_family = AF_UNIX;
    memcpy(manager->address.sun_path, name, length);
    manager->address.sun_path[0] = name[0] == '@' ? '\0' : '/';
    manager->address_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    manager->fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return manager->fd >= 0 || tw_fail_errno(error, "cannot create a socket");
}

static int64_t read_ping_interval(void) {
    const char *period = getenv("WATCHDOG_USEC"), *watched = getenv("WATCHDOG_PID");
    uint64_t microseconds, pid;
    const bool is_ours = !watched || (tw_parse_number(watched, INT32_MAX, &pid) && (pid_t)pid == getpid());
    if (!is_ours || !period || !tw_parse_number(period, INT64_MAX / 1000, &microseconds)) {
        return 0;
    }
    return (int64_t)microseconds * 1000 / PINGS_PER_PERIOD;
}

void tw_systemd_open(tw_systemd *manager) {
    *manager = (tw_systemd){.fd = -1, .told = TW_STARTING, .ping_interval = read_ping_interval()};
    const char *name = getenv("NOTIFY_SOCKET");
    tw_error error;
    if (name && *name && !connect_to(manager, name, &error)) {
        tw_log(TW_LOG_WARN, "NOTIFY_SOCKET is ignored: %s", error.message);
    }
    // Executors are not to speak for the service.
    unsetenv("NOTIFY_SOCKET");
    unsetenv("WATCHDOG_USEC");
    unsetenv("WATCHDOG_PID");
}

void tw_systemd_close(tw_systemd *manager) {
    if (manager->fd >= 0) {
        close(manager->fd);
    }
}

// False if it is worth another try: at boot, the manager's queue can be full.
static bool tell(tw_systemd *manager, const char *news) {
    if (sendto(manager->fd, news, strlen(news), MSG_NOSIGNAL, (const struct sockaddr *)&manager->address,
               manager->address_size) >= 0) {
        return true;
    }
    if (errno == EAGAIN || errno == EINTR) {
        return false;
    }
    if (!manager->warned) {
        manager->warned = true;
        tw_log(TW_LOG_WARN, "cannot notify the service manager through NOTIFY_SOCKET: %s", strerror(errno));
    }
    return true;
}

int64_t tw_systemd_update(tw_systemd *manager, tw_phase phase, int64_t now) {
    if (manager->fd < 0) {
        return INT64_MAX;
    }
    if (manager->told != phase) {
        if (!tell(manager, phase == TW_SERVING ? "READY=1" : "STOPPING=1")) {
            return now + RETRY_TIME;
        }
        manager->told = phase;
    }
    if (!manager->ping_interval) {
        return INT64_MAX;
    }
    if (now >= manager->next_ping) {
        const bool told = tell(manager, "WATCHDOG=1");
        manager->next_ping = now + (told ? manager->ping_interval : TW_MIN(RETRY_TIME, manager->ping_interval));
    }
    return manager->next_ping;
}
