// Serves /metrics and /healthz from a thread of its own, which only reads the vitals.
#pragma once

#include "worker/front/vitals.h"

typedef struct MHD_Daemon tw_http;

// A NULL host means all interfaces, and port 0 any free one. Logs where it listens.
TW_MUST_CHECK bool tw_http_start(tw_http **server, const char *host, uint16_t port, tw_vitals *vitals, tw_error *error);

// Accepts NULL.
void tw_http_stop(tw_http *server);
