#include "proto/protocol.h"

#include <inttypes.h>

bool tw_check_protocols(uint32_t client_protocol, const char *client_release, uint32_t worker_protocol,
                        const char *worker_release, tw_error *error) {
    return client_protocol == worker_protocol ||
           tw_fail(error, TW_UNSUPPORTED,
                   "the client (Tensorwire %.32s) speaks protocol %" PRIu32
                   " and the worker (Tensorwire %.32s) protocol %" PRIu32 "; upgrade the %s",
                   client_release, client_protocol, worker_release, worker_protocol,
                   client_protocol < worker_protocol ? "client" : "worker");
}
