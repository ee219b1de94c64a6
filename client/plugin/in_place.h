// ggml's scheduler chooses a device for an in-place node without regard to where the bytes that it overwrites lie. Were
// we to decline one that works on a worker's result, the CPU would be handed our addresses. So a device takes such a
// node exactly if it takes the node that it overwrites, and if the worker lacks the op, the plugin computes it on this
// machine.
#pragma once

#include "client/plugin/words.h"

// Whether the node overwrites the result of another. Needs the remote's lock.
bool tw_works_in_place(tw_remote *remote, const struct ggml_tensor *node);

// Costs a round trip for each operand. Call without the remote's lock.
TW_MUST_CHECK bool tw_compute_on_client(tw_remote *remote, struct ggml_tensor *node, tw_error *error);
