// A connection from this worker to another, for one client's activations.
//
//   DIALLING --> OPEN --> BROKEN        A thread of its own dials, since name lookups and handshakes block. The
//       `-----------------^             socket passes to the front when the state leaves DIALLING.
#pragma once

#include "proto/connection.h"

typedef struct tw_route tw_route;

typedef enum {
    TW_ROUTE_DIALLING,
    TW_ROUTE_OPEN,
    TW_ROUTE_BROKEN,
} tw_route_state;

// Writes to the eventfd `bell` when dialling is over. It, the context and the keyring must outlive the route.
TW_MUST_CHECK bool tw_route_start(tw_route **route, void *context, const tw_keyring *keyring, const Tw__Route *request,
                                  int bell, tw_error *error);

// Must not be dialling.
void tw_route_free(tw_route *route);

tw_route_state tw_route_get_state(const tw_route *route);

// Once per heartbeat interval: breaks an open route whose connection has ended or fallen silent.
void tw_route_check(tw_route *route);

// Why it is broken, with the other worker's address.
const char *tw_route_problem(const tw_route *route);

void *tw_route_socket(const tw_route *route);
