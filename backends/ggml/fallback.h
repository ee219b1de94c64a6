// Which nodes ggml's CPU can be trusted with, as a device or as the stand-in for one.
#pragma once

#include "backends/ggml/device.h"

// `op` is the node's index in the vocabulary.
bool tw_ggml_cpu_supports(const tw_device *device, uint32_t op, const struct ggml_tensor *node);
