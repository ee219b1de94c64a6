// Has ggml's CPU compute a node whose operands lie in other memory.
#pragma once

#include "backends/ggml/bridge/api.h"

// Copies the operands to `staging`, computes the node there, and copies the result back. `op` says which known op it
// is. The staging buffer starts as NULL and grows; the caller frees it.
TW_MUST_CHECK bool tw_ggml_compute_staged(ggml_backend_t cpu, ggml_backend_buffer_t *staging, uint32_t op,
                                          struct ggml_tensor *node, tw_error *error);
