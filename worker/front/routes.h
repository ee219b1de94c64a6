// A session's routes to other workers, and what its client has been told about them.
#pragma once

#include "worker/front/line.h"
#include "worker/front/route.h"

typedef struct {
    tw_route *route;
    enum {
        TW_UNDECIDED,
        TW_CARRIES,
        TW_NEVER_OPENED,
        TW_BROKE
    } reported;
} tw_route_entry;

// Starts zeroed.
typedef struct {
    tw_route_entry entries[TW_MAX_WORKERS + 1];
    tw_list dropped; // still dialling
} tw_routes;

TW_MUST_CHECK bool tw_routes_open(tw_routes *routes, void *context, const tw_keyring *keyring, const Tw__Route *request,
                                  int wake_fd, tw_error *error);

// Adds news for the client to the line. Fails if a route broke and the client cannot recover from that. `tick` is set
// once per heartbeat interval, and `blocked` says whether deliveries wait for room.
TW_MUST_CHECK bool tw_routes_tend(tw_routes *routes, tw_line *line, bool tick, bool *blocked, tw_error *error);

// Returns whether none is left. Otherwise call it again when the wake fd is readable.
bool tw_routes_drop(tw_routes *routes);
