// Maps ggml's ops and types to those of a worker's vocabulary. Call these functions with the remote's lock held.
#pragma once

#include "backends/ggml/bridge/api.h"
#include "core/graph.h"

typedef struct tw_remote tw_remote;

// Sets the type, shape and name. Fails with TW_UNSUPPORTED if the worker has no such type. If the tensor has been
// given its place already, as that of a transfer has, its type counts as used.
TW_MUST_CHECK bool tw_describe_shape(tw_remote *remote, tw_tensor *tensor, const struct ggml_tensor *from,
                                     tw_error *error);

// Sets the op and its parameters, for a node whose sources have been described in `tensors`. Fails with TW_UNSUPPORTED,
// and warns, unless the worker is sure to mean the same by them.
TW_MUST_CHECK bool tw_describe_op(tw_remote *remote, tw_tensor *node, const tw_tensor *tensors,
                                  const struct ggml_tensor *from, tw_error *error);

// Whether tw_describe_shape() has failed for this type.
bool tw_lacks_type(tw_remote *remote, enum ggml_type type);

// Says that the worker lacks something, such as "ROPE with unrounded YaRN bounds"; but only once for each text.
void tw_warn_about_lack(tw_remote *remote, const char *format, ...) TW_PRINTF(2);

// Which of our ops the node's is; TW_KNOWN_OPS for a foreign one.
tw_op tw_identify_op(tw_remote *remote, const struct ggml_tensor *node);
