// ggml's `ggml_backend_comm_*` functions, with which a tensor split sums a tensor across its devices.
#pragma once

#include "client/plugin/remote.h"

// Returns the function of that name, or NULL.
void *tw_comm_function(const char *name);

// When ggml sums by its own means, it clears a device's empty part with a graph of one node. If this is such a graph,
// the function clears the part and returns true.
bool tw_comm_try_clearing(tw_remote *remote, struct ggml_cgraph *graph);
