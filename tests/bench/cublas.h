// NVIDIA's own matmul of halves, as the measure of a prompt's speed. Its libraries are opened at run time.
#pragma once

#include "core/error.h"

// The nanoseconds that one matmul takes on the GPU at that PCI address, summing in floats as our kernels do.
TW_MUST_CHECK bool tw_time_cublas(const char *pci_address, int depth, int outputs, int tokens, double *time,
                                  tw_error *error);
