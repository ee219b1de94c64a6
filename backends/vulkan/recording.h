// Launches as command buffers. A long run is cut into pieces that are submitted one by one, and so is a long launch:
// a driver resets a GPU that spends seconds on one submission.
#pragma once

#include "backends/vulkan/device.h"

// What is recorded. The arguments of launch `n` lie `n` strides into the set's buffer.
typedef struct {
    tw_launches launches;
    VkDescriptorSet set;
    uint32_t stride;
} tw_vk_launch_list;

// Starts zeroed.
typedef struct {
    VkCommandBuffer *pieces;
    size_t count, capacity;
    uint64_t fence_value; // of its last run
} tw_vk_recording;

// With `clock`, launches run one at a time, and query `n` is the time at which `n` of them had finished.
TW_MUST_CHECK bool tw_vk_record(tw_device *device, const tw_vk_launch_list *launch_list, VkQueryPool clock,
                                tw_vk_recording *recording, tw_error *error);

TW_MUST_CHECK bool tw_vk_submit_recording(tw_device *device, tw_vk_recording *recording, tw_error *error);

// Also after tw_vk_record has failed.
void tw_vk_free_recording(tw_device *device, tw_vk_recording *recording);
