// What the client knows about the routes between workers. A route carries activations in one direction.
//
//   UNUSED --(the first copy)--> REQUESTED --(the sender's report)--> DIRECT or RELAYED
//
// A relayed route passes through this machine. When sessions start over, their routes are requested again, and the new
// reports may change DIRECT and RELAYED into each other. Any thread may call these functions.
#pragma once

#include "client/devices/table.h"

typedef struct tw_route_table tw_route_table;

// NULL when memory runs out. Release it with free().
TW_MUST_CHECK tw_route_table *tw_route_table_new(tw_device_table *devices, const tw_runtime *runtime, int64_t timeout);

// Asks for a route between the workers of two devices, and for a bypass (worker/bypass.h) between the devices, unless
// that has been done before. This needs the submit lock, and neither session may be starting over.
void tw_route_table_request(tw_route_table *self, uint32_t from_device, uint32_t to_device);

// Waits for the report on a route that has been requested. Fails if `from` fails first.
TW_MUST_CHECK bool tw_route_table_wait(tw_route_table *self, tw_session *from, tw_session *to, tw_error *error);

bool tw_route_table_is_direct(tw_route_table *self, const tw_session *from, const tw_session *to);

// Requests all used routes and bypasses again. Every session that is not dormant must have had its new Welcome.
void tw_route_table_reopen(tw_route_table *self);

// These three serve the sessions' callbacks of the same names. A failure also fails the sessions that `from` sends to,
// because those would wait for its deliveries for ever.
TW_MUST_CHECK bool tw_route_table_on_route_state(tw_route_table *self, tw_session *from, const Tw__RouteState *state);
TW_MUST_CHECK bool tw_route_table_on_delivery(tw_route_table *self, tw_session *from, const Tw__Envelope *delivery,
                                              const uint8_t *payload, size_t payload_size);
void tw_route_table_on_failure(tw_route_table *self, tw_session *from, const tw_error *failure);
