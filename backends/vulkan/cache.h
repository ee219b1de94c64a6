// Keeps a driver's compiled pipelines between runs. A file that is missing, damaged or cannot be written only costs
// the time to compile them again.
#pragma once

#include "backends/vulkan/capabilities.h"

TW_MUST_CHECK bool tw_vk_open_cache(VkDevice device, const tw_vk_capabilities *gpu, VkPipelineCache *cache,
                                    tw_error *error);

void tw_vk_save_cache(VkDevice device, const tw_vk_capabilities *gpu, VkPipelineCache cache);
