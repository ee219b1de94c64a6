// The GPUs that can be used, each once: discrete ones, then integrated ones, then software drivers.
#pragma once

#include <stdatomic.h>

#include "backends/vulkan/choices.h"

typedef struct {
    VkPhysicalDevice handle;
    tw_vk_capabilities can;
    tw_vk_choices choices;
    _Atomic uint64_t allocated; // by this process
} tw_vk_gpu;

tw_vk_gpu *tw_vk_gpu_at(size_t index);

// Or NULL.
const char *tw_vk_cache_folder(void);

// Members of tw_engine.
TW_MUST_CHECK bool tw_vk_load(const tw_engine_options *options, tw_error *error);
size_t tw_vk_gpu_count(void);
void tw_vk_describe(size_t index, tw_device_info *info);
void tw_vk_memory(size_t index, uint64_t *free_bytes, uint64_t *total_bytes);
