#include <string.h>

#include "backends/vulkan/device.h"

#define HALF_STAGING (8 * TW_MIB)
#define WORTH_ANOTHER_QUEUE TW_MIB // below it, changing queues takes longer than the copy

// ---- Commands

// Returns the kept commands for this transfer, or else those that were used longest ago.
static tw_vk_kept_transfer *find_kept(tw_vk_transfers *transfers, const tw_vk_transfer *transfer, bool *matches) {
    tw_vk_kept_transfer *oldest = transfers->kept;
    for (tw_vk_kept_transfer *kept = transfers->kept; kept < transfers->kept + TW_VK_KEPT_TRANSFERS; kept++) {
        if ((*matches = memcmp(&kept->transfer, transfer, sizeof *transfer) == 0)) {
            return kept;
        }
        oldest = kept->fence_value < oldest->fence_value ? kept : oldest;
    }
    return oldest;
}

static bool record(tw_device *device, tw_vk_kept_transfer *kept, const tw_vk_transfer *transfer, tw_error *error) {
    VkCommandBuffer *commands = &kept->commands[transfer->queue];
    kept->transfer = (tw_vk_transfer){0};
    if (!tw_vk_begin(&device->queues, transfer->queue, commands, error)) {
        return false;
    }
    if (transfer->from) {
        const VkBufferCopy range = {transfer->from_offset, transfer->to_offset, transfer->size};
        tw_vk.CmdCopyBuffer(*commands, transfer->from, transfer->to, 1, &range);
    } else {
        tw_vk.CmdFillBuffer(*commands, transfer->to, transfer->to_offset, transfer->size,
                            transfer->value * 0x01010101u);
    }
    if (!tw_vk_end(*commands, error)) {
        return false;
    }
    kept->transfer = *transfer;
    return true;
}

static bool submit(tw_device *device, const tw_vk_transfer *transfer, tw_error *error) {
    bool matches = false;
    tw_vk_kept_transfer *kept = find_kept(&device->transfers, transfer, &matches);
    if (!tw_vk_await(&device->queues, kept->fence_value, error) ||
        !(matches || record(device, kept, transfer, error)) ||
        !tw_vk_submit(&device->queues, transfer->queue, kept->commands[transfer->queue], error)) {
        return false;
    }
    kept->fence_value = device->queues.submitted;
    return true;
}

void tw_vk_forget_transfers(tw_device *device, VkBuffer handle) {
    for (size_t i = 0; i < TW_VK_KEPT_TRANSFERS; i++) {
        tw_vk_transfer *transfer = &device->transfers.kept[i].transfer;
        if (transfer->from == handle || transfer->to == handle) {
            *transfer = (tw_vk_transfer){0};
        }
    }
}

// ---- Staging

// Room for up to half the staging buffer. The GPU empties one half while the other is filled. An idle device starts
// from the beginning, which is why the transfers of one token repeat those of the last.
static bool take_staging(tw_device *device, uint64_t size, uint64_t *offset, tw_error *error) {
    tw_vk_transfers *self = &device->transfers;
    tw_vk_queues *queues = &device->queues;
    if (!self->staging.handle &&
        !tw_vk_make_page(device, &self->staging, 2 * HALF_STAGING, &device->gpu->choices.for_staging, true, error)) {
        return false;
    }
    if (queues->finished == queues->submitted) {
        self->half = self->staged = 0;
    } else if (self->staged + size > HALF_STAGING) {
        self->half_fence_values[self->half] = queues->submitted;
        self->half = 1 - self->half;
        self->staged = 0;
        if (!tw_vk_await(queues, self->half_fence_values[self->half], error)) {
            return false;
        }
    }
    *offset = self->half * HALF_STAGING + self->staged;
    self->staged += (size + TW_GPU_ALIGNMENT - 1) / TW_GPU_ALIGNMENT * TW_GPU_ALIGNMENT;
    return true;
}

static tw_vk_transfer staged_transfer(uint64_t size) {
    return (tw_vk_transfer){.size = size, .queue = size >= WORTH_ANOTHER_QUEUE ? TW_VK_TRANSFER : TW_VK_COMPUTE};
}

static bool settle(tw_device *device, tw_error *error) {
    return tw_vk_await(&device->queues, device->queues.submitted, error);
}

// ---- Within a page

bool tw_vk_write_page(tw_device *device, const tw_vk_page *page, uint64_t offset, const void *data, uint64_t size,
                      tw_error *error) {
    if (page->mapped) {
        return settle(device, error) && memcpy(page->mapped + offset, data, size);
    }
    for (uint64_t done = 0; done < size; done += HALF_STAGING) {
        tw_vk_transfer transfer = staged_transfer(TW_MIN(size - done, HALF_STAGING));
        if (!take_staging(device, transfer.size, &transfer.from_offset, error)) {
            return false;
        }
        transfer.from = device->transfers.staging.handle;
        transfer.to = page->handle;
        transfer.to_offset = offset + done;
        memcpy(device->transfers.staging.mapped + transfer.from_offset, (const uint8_t *)data + done, transfer.size);
        if (!submit(device, &transfer, error)) {
            return false;
        }
    }
    return true;
}

static bool read_page(tw_device *device, const tw_vk_page *page, uint64_t offset, uint8_t *data, uint64_t size,
                      tw_error *error) {
    if (page->is_quick_to_read) {
        return settle(device, error) && memcpy(data, page->mapped + offset, size);
    }
    for (uint64_t done = 0; done < size; done += HALF_STAGING) {
        tw_vk_transfer transfer = staged_transfer(TW_MIN(size - done, HALF_STAGING));
        if (!take_staging(device, transfer.size, &transfer.to_offset, error)) {
            return false;
        }
        transfer.to = device->transfers.staging.handle;
        transfer.from = page->handle;
        transfer.from_offset = offset + done;
        if (!submit(device, &transfer, error) || !settle(device, error)) {
            return false;
        }
        memcpy(data + done, device->transfers.staging.mapped + transfer.to_offset, transfer.size);
    }
    return true;
}

// The command fills whole words, so the bytes at the edges are written.
static bool fill_page(tw_device *device, const tw_vk_page *page, uint64_t offset, uint64_t size, uint8_t value,
                      tw_error *error) {
    const uint8_t edge[] = {value, value, value};
    const uint64_t before = TW_MIN(-offset % 4, size), after = (size - before) % 4;
    const tw_vk_transfer words = {
        .to = page->handle, .to_offset = offset + before, .size = size - before - after, .value = value};
    return (!before || tw_vk_write_page(device, page, offset, edge, before, error)) &&
           (!after || tw_vk_write_page(device, page, offset + size - after, edge, after, error)) &&
           (!words.size || submit(device, &words, error));
}

bool tw_vk_clear_page(tw_device *device, const tw_vk_page *page, uint8_t value, tw_error *error) {
    return fill_page(device, page, 0, page->size, value, error);
}

// ---- Across pages

typedef struct {
    const tw_vk_page *page;
    uint64_t offset, size;
} stretch;

// What is left of a region after `done` bytes, as far as it lies in one page.
static stretch stretch_of(const tw_device *device, const tw_buffer *buffer, const tw_region *region, uint64_t done) {
    const uint64_t at = region->tensor.offset + region->start + done, shift = device->gpu->choices.page_shift;
    const tw_vk_page *page = &buffer->pages[at >> shift];
    const uint64_t offset = at - (at >> shift << shift);
    return (stretch){page, offset, TW_MIN(region->size - done, page->size - offset)};
}

void tw_vk_clear(tw_device *device, tw_buffer *buffer, uint8_t value) {
    tw_error error;
    for (size_t i = 0; i < buffer->page_count; i++) {
        if (!tw_vk_clear_page(device, &buffer->pages[i], value, &error)) {
            device->queues.failure = error;
        }
    }
}

bool tw_vk_write(tw_device *device, tw_buffer *buffer, const tw_region *region, const void *data, tw_error *error) {
    for (uint64_t done = 0; done < region->size;) {
        const stretch next = stretch_of(device, buffer, region, done);
        if (!tw_vk_write_page(device, next.page, next.offset, (const uint8_t *)data + done, next.size, error)) {
            return false;
        }
        done += next.size;
    }
    return true;
}

bool tw_vk_read(tw_device *device, tw_buffer *buffer, const tw_region *region, void *data, tw_error *error) {
    for (uint64_t done = 0; done < region->size;) {
        const stretch next = stretch_of(device, buffer, region, done);
        if (!read_page(device, next.page, next.offset, (uint8_t *)data + done, next.size, error)) {
            return false;
        }
        done += next.size;
    }
    return tw_vk_wait(device, error);
}

bool tw_vk_fill(tw_device *device, tw_buffer *buffer, const tw_region *region, uint8_t value, tw_error *error) {
    for (uint64_t done = 0; done < region->size;) {
        const stretch next = stretch_of(device, buffer, region, done);
        if (!fill_page(device, next.page, next.offset, next.size, value, error)) {
            return false;
        }
        done += next.size;
    }
    return true;
}

bool tw_vk_copy(tw_device *device, tw_buffer *from_buffer, const tw_region *from, tw_buffer *to_buffer,
                const tw_region *to, tw_error *error) {
    for (uint64_t done = 0; done < to->size;) {
        const stretch source = stretch_of(device, from_buffer, from, done);
        const stretch target = stretch_of(device, to_buffer, to, done);
        const tw_vk_transfer transfer = {.from = source.page->handle,
                                         .to = target.page->handle,
                                         .from_offset = source.offset,
                                         .to_offset = target.offset,
                                         .size = TW_MIN(source.size, target.size)};
        if (!submit(device, &transfer, error)) {
            return false;
        }
        done += transfer.size;
    }
    return true;
}
