// The bypasses (worker/bypass.h) that lead from a session's devices. The front takes each when the receiver dials, and
// hands it to the executor once the receiver's heartbeats say that its own executor has the other end.
//
// It keeps a copy of every delivery that the executor has sent on one, until the receiver has acknowledged it. If that
// takes too long, it sends the copies by the route and pauses the bypass, for longer each time that this recurs.
#pragma once

#include "worker/front/executor.h"
#include "worker/front/routes.h"

typedef struct tw_outgoing_bypasses tw_outgoing_bypasses;

// NULL when memory runs out. Drop them all, and then release it with free().
TW_MUST_CHECK tw_outgoing_bypasses *tw_outgoing_bypasses_new(tw_executor *executor, tw_routes *routes);

// Takes a receiver's request, which came on the TCP connection `fd`. False if it is malformed or past the limit.
TW_MUST_CHECK bool tw_outgoing_bypasses_admit(tw_outgoing_bypasses *self, const Tw__Bypass *request, int fd);

// Whether there is room for another copy. If there is none, the oldest ones are being sent by their routes.
bool tw_outgoing_bypasses_have_room(const tw_outgoing_bypasses *self);

// Copies a record that the executor has sent on a bypass.
TW_MUST_CHECK bool tw_outgoing_bypasses_keep(tw_outgoing_bypasses *self, const tw_record *record,
                                             const uint8_t *payload, tw_error *error);

// `tick` is set once per heartbeat interval. Copies that must take their route go to `forward`. Returns whether this
// should be called again within a millisecond or so.
bool tw_outgoing_bypasses_tend(tw_outgoing_bypasses *self, bool tick, tw_forwarder *forward, void *context);

void tw_outgoing_bypasses_drop(tw_outgoing_bypasses *self);
