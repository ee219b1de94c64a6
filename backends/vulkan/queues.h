// Everything that is submitted runs in order, on whichever queue, and has a ticket that can be waited for.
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
    uint64_t submitted, finished; // tickets; `finished` is the last that was waited for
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

// The ticket is then `submitted`.
TW_MUST_CHECK bool tw_vk_submit(tw_vk_queues *self, tw_vk_queue queue, VkCommandBuffer commands, tw_error *error);

TW_MUST_CHECK bool tw_vk_await(tw_vk_queues *self, uint64_t ticket, tw_error *error);

// Waits for everything, before something is destroyed. A failure is left for the next call to report.
void tw_vk_drain(tw_vk_queues *self);
