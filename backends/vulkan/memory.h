// A buffer is a sequence of pages: allocations of one size, but for a shorter last one. Most buffers have a single
// page.
#pragma once

#include "backends/vulkan/choices.h"

typedef struct {
    VkDeviceMemory memory;
    VkBuffer handle;
    uint64_t size;
    uint64_t address;
    uint8_t *mapped;       // or NULL
    bool is_quick_to_read; // through `mapped`
} tw_vk_page;

struct tw_buffer {
    size_t page_count;
    tw_vk_page pages[];
};

// On failure the page is left zeroed, which tw_vk_free_page accepts.
TW_MUST_CHECK bool tw_vk_make_page(tw_device *device, tw_vk_page *page, uint64_t size, const tw_vk_memory_order *order,
                                   bool maps, tw_error *error);
void tw_vk_free_page(tw_device *device, tw_vk_page *page);

// Members of tw_engine.
TW_MUST_CHECK bool tw_vk_allocate(tw_device *device, uint64_t size, tw_buffer **buffer, tw_error *error);
void tw_vk_release(tw_device *device, tw_buffer *buffer);
