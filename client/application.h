// What recovery needs to know about the program that it runs in, and how it tells the world about its health.
#pragma once

#include "client/health.h"

typedef struct {
    // A server waits for its workers without a limit. Any other program gives up after the timeout.
    bool (*is_server)(void);

    // The first is called when a worker falls quiet, and again when all is well. The second returns SIGTERM or SIGINT
    // if the program has had one meanwhile, or else 0. The program cannot act on a signal while it waits for us.
    void (*watch_signals)(bool is_watching);
    int (*signal_seen)(void);

    void (*publish)(const tw_health *health);
} tw_application;
