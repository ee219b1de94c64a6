// The bypasses (worker/bypass.h) that lead to a session's devices. The front dials each, hands it to the executor, and
// dials again if it ends. Each is in one of three states:
//
//   DIALLING --(the sender echoes)--> OPEN --(the connection ends)--> RESTING --(after a pause)--> DIALLING
//       `-----(it does not)-------------------------------------------^
#pragma once

#include "worker/front/executor.h"

typedef struct tw_incoming_bypasses tw_incoming_bypasses;

// NULL when memory runs out. Release it with free(), once all have been dropped and none is busy.
TW_MUST_CHECK tw_incoming_bypasses *tw_incoming_bypasses_new(tw_front_context *context, tw_executor *executor);

// Starts to dial for the client's request. One past the limit is ignored, since the route works without it.
TW_MUST_CHECK bool tw_incoming_bypasses_open(tw_incoming_bypasses *self, const Tw__Bypass *request, tw_error *error);

// `tick` is set once per heartbeat interval. Returns whether the senders should have a heartbeat now.
bool tw_incoming_bypasses_tend(tw_incoming_bypasses *self, bool tick);

void tw_incoming_bypasses_report(const tw_incoming_bypasses *self, tw_bypass_report *report);

// Gives them all up. One that is dialling stays busy until a later call to tend them finds that it has finished.
void tw_incoming_bypasses_drop(tw_incoming_bypasses *self);
bool tw_incoming_bypasses_are_busy(const tw_incoming_bypasses *self);
