// Moves bytes to, from and within a GPU: through a mapping where there is one, and otherwise by commands and a pinned
// staging buffer. Each token makes the same transfers, so their commands are kept and submitted again.
#pragma once

#include "backends/vulkan/memory.h"
#include "backends/vulkan/queues.h"

#define TW_VK_KEPT_TRANSFERS 128

// A copy, or without `from` a fill. Has no padding, so that it can be compared as bytes.
typedef struct {
    VkBuffer from, to;
    uint64_t from_offset, to_offset, size;
    uint32_t value;
    tw_vk_queue queue;
} tw_vk_transfer;

typedef struct {
    tw_vk_transfer transfer;
    VkCommandBuffer commands[TW_VK_QUEUES];
    uint64_t fence_value; // of its last use
} tw_vk_kept_transfer;

typedef struct {
    tw_vk_page staging; // made when it is first needed, and used in two halves
    size_t half;
    uint64_t staged; // the bytes of that half that may still be in use
    uint64_t half_fence_values[2];
    tw_vk_kept_transfer kept[TW_VK_KEPT_TRANSFERS];
} tw_vk_transfers;

TW_MUST_CHECK bool tw_vk_clear_page(tw_device *device, const tw_vk_page *page, uint8_t value, tw_error *error);
TW_MUST_CHECK bool tw_vk_write_page(tw_device *device, const tw_vk_page *page, uint64_t offset, const void *data,
                                    uint64_t size, tw_error *error);

// Before a handle is destroyed, since a later one may be equal to it.
void tw_vk_forget_transfers(tw_device *device, VkBuffer handle);

// Members of tw_engine.
void tw_vk_clear(tw_device *device, tw_buffer *buffer, uint8_t value);
bool tw_vk_write(tw_device *device, tw_buffer *buffer, const tw_region *region, const void *data, tw_error *error);
bool tw_vk_read(tw_device *device, tw_buffer *buffer, const tw_region *region, void *data, tw_error *error);
bool tw_vk_fill(tw_device *device, tw_buffer *buffer, const tw_region *region, uint8_t value, tw_error *error);
bool tw_vk_copy(tw_device *device, tw_buffer *from_buffer, const tw_region *from, tw_buffer *to_buffer,
                const tw_region *to, tw_error *error);
