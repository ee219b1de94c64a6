// Tells a service manager how the worker is doing, by the protocol of sd_notify(3). It never blocks, and a manager that
// cannot be reached costs one warning.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "worker/front/vitals.h"

typedef struct {
    int fd; // -1 without a manager
    struct sockaddr_un address;
    socklen_t address_size;
    bool warned;
    tw_phase told;
    int64_t ping_interval; // 0 without a watchdog
    int64_t next_ping;
} tw_systemd;

// Takes the manager's variables out of the environment, so call it before there are other threads.
void tw_systemd_open(tw_systemd *manager);
void tw_systemd_close(tw_systemd *manager);

// Sends what is due, and returns when to call again at the latest.
int64_t tw_systemd_update(tw_systemd *manager, tw_phase phase, int64_t now);
