// The SPIR-V of each kernel.
#pragma once

#include "backends/lowering/lower.h"

typedef struct {
    const uint32_t *words;
    size_t size; // in bytes; 0 if the shader compiler was too old for the kernel
} tw_vk_code;

// `types` is a value of TW_TYPES.
tw_vk_code tw_vk_code_of(tw_gpu_kernel kernel, int types);
