// A node that works in place must run where the bytes that it overwrites lie. If a device declines one, ggml's
// scheduler aborts, or hands the device's addresses to the CPU. So a device takes such a node exactly if it takes the
// tensor that is overwritten, and if the worker lacks the op, the plugin computes it on this machine.
#pragma once

#include "client/plugin/op_map.h"

// Whether the node overwrites the result of another, or a tensor that has been placed on this device. Needs the
// remote's lock.
bool tw_works_in_place(tw_remote *remote, const struct ggml_tensor *node);

// Costs a round trip for each operand. Call without the remote's lock.
TW_MUST_CHECK bool tw_compute_on_client(tw_remote *remote, struct ggml_tensor *node, tw_error *error);
