// What a remote device can compute, and how much room its tensors need. ggml asks both for every node of every graph
// that it builds, so the answers come from the handshake or from earlier answers, and only rarely from a round trip.
#pragma once

#include "client/plugin/op_map.h"

typedef struct tw_abilities tw_abilities;

// NULL when memory runs out. Release it with free(), if it has not been used.
TW_MUST_CHECK tw_abilities *tw_abilities_new(void);

// Whether the worker computes the node. Needs the remote's lock.
bool tw_worker_supports(tw_remote *remote, const struct ggml_tensor *node);

// Whether the device takes the node, which differs for those that work in place.
bool tw_remote_supports(tw_remote *remote, const struct ggml_tensor *node);

// Whether a node has been declined because the worker lacks this type.
bool tw_remote_has_declined_type(tw_remote *remote, enum ggml_type type);

// The bytes to set aside after the tensor.
uint64_t tw_remote_slack(tw_remote *remote, const struct ggml_tensor *tensor);

// What tw_remote_slack() said for such a node, without asking the worker; 0 if it was never called. Needs the remote's
// lock.
uint64_t tw_remote_known_slack(tw_remote *remote, const struct ggml_tensor *node);
