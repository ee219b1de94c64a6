// The worker's CPU as a stand-in for nodes that its device refuses.
#pragma once

#include "backends/ggml/device.h"

// `op` is the node's index in the vocabulary.
bool tw_ggml_cpu_supports(const tw_device *device, uint32_t op, const struct ggml_tensor *node);

// Copies the node's operands to host memory, computes it there, and copies the result back.
TW_MUST_CHECK bool tw_ggml_compute_staged(tw_device *device, uint32_t op, struct ggml_tensor *node, tw_error *error);
