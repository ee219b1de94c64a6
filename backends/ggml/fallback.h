// Which nodes ggml's backends can be trusted with. The CPU may be a device or the stand-in for one.
#pragma once

#include "backends/ggml/device.h"

// `op` is the node's index in the vocabulary.
bool tw_ggml_gpu_supports(ggml_backend_t backend, uint32_t op, const struct ggml_tensor *node);
bool tw_ggml_cpu_supports(const tw_device *device, uint32_t op, const struct ggml_tensor *node);
