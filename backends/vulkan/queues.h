// Everything that is submitted runs in order, on whichever queue. Each submission signals the next fence value of one
// timeline semaphore, and the host can wait for that value.
#pragma once

#include "backends/vulkan/choices.h"

typedef enum {
    TW_VK_COMPUTE,
    TW_VK_TRANSFER,
    TW_VK_QUEUES
} tw_vk_queue;

typedef struct {
    VkDevice device;
    VkQueue queues[TW_VK_QUEUES];
    VkCommandPool pools[TW_VK_QUEUES];
    VkSemaphore timeline;
    VkQueue last_used;
    uint64_t submitted, finished; // fence values; `finished` is the last that was waited for
    tw_error failure;             // once it has a code, nothing more is submitted
} tw_vk_queues;

TW_MUST_CHECK bool tw_vk_queues_open(tw_vk_queues *self, VkDevice device, const tw_vk_choices *choices,
                                     tw_error *error);
void tw_vk_queues_close(tw_vk_queues *self);

// Starts to record into `commands`, which is allocated if it is null and must not be running otherwise. What is
// recorded sees all that was submitted before, and the host sees its results.
TW_MUST_CHECK bool tw_vk_begin(tw_vk_queues *self, tw_vk_queue queue, VkCommandBuffer *commands, tw_error *error);
TW_MUST_CHECK bool tw_vk_end(VkCommandBuffer commands, tw_error *error);

// Between kernels.
void tw_vk_barrier(VkCommandBuffer commands);

// Afterwards, `submitted` holds this submission's fence value.
TW_MUST_CHECK bool tw_vk_submit(tw_vk_queues *self, tw_vk_queue queue, VkCommandBuffer commands, tw_error *error);

TW_MUST_CHECK bool tw_vk_await(tw_vk_queues *self, uint64_t fence_value, tw_error *error);

// Waits for everything, before something is destroyed. A failure is left for the next call to report.
void tw_vk_drain(tw_vk_queues *self);
