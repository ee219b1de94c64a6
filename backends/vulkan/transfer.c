#include <string.h>

#include "backends/vulkan/device.h"

#define HALF_STAGING (8 * TW_MIB)
#define WORTH_ANOTHER_QUEUE TW_MIB // below it, changing queues takes longer than the copy

// ---- Commands

// The one that does the errand, or else the one that was used longest ago.
static tw_vk_kept_transfer *find_kept(tw_vk_transfers *transfers, const tw_vk_errand *errand, bool *matches) {
    tw_vk_kept_transfer *oldest = transfers->kept;
    for (tw_vk_kept_transfer *kept = transfers->kept; kept < transfers->kept + TW_VK_KEPT_TRANSFERS; kept++) {
        if ((*matches = memcmp(&kept->errand, errand, sizeof *errand) == 0)) {
            return kept;
        }
        oldest = kept->ticket < oldest->ticket ? kept : oldest;
    }
    return oldest;
}

static bool record(tw_device *device, tw_vk_kept_transfer *kept, const tw_vk_errand *errand, tw_error *error) {
    VkCommandBuffer *commands = &kept->commands[errand->queue];
    kept->errand = (tw_vk_errand){0};
    if (!tw_vk_begin(&device->queues, errand->queue, commands, error)) {
        return false;
    }
    if (errand->from) {
        const VkBufferCopy range = {errand->from_offset, errand->to_offset, errand->size};
        tw_vk.CmdCopyBuffer(*commands, errand->from, errand->to, 1, &range);
    } else {
        tw_vk.CmdFillBuffer(*commands, errand->to, errand->to_offset, errand->size, errand->value * 0x01010101u);
    }
    if (!tw_vk_end(*commands, error)) {
        return false;
    }
    kept->errand = *errand;
    return true;
}

static bool submit(tw_device *device, const tw_vk_errand *errand, tw_error *error) {
    bool matches = false;
    tw_vk_kept_transfer *kept = find_kept(&device->transfers, errand, &matches);
    if (!tw_vk_await(&device->queues, kept->ticket, error) || !(matches || record(device, kept, errand, error)) ||
        !tw_vk_submit(&device->queues, errand->queue, kept->commands[errand->queue], error)) {
        return false;
    }
    kept->ticket = device->queues.submitted;
    return true;
}

void tw_vk_forget_transfers(tw_device *device, VkBuffer handle) {
    for (size_t i = 0; i < TW_VK_KEPT_TRANSFERS; i++) {
        tw_vk_errand *errand = &device->transfers.kept[i].errand;
        if (errand->from == handle || errand->to == handle) {
            *errand = (tw_vk_errand){0};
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
        self->half_tickets[self->half] = queues->submitted;
        self->half = 1 - self->half;
        self->staged = 0;
        if (!tw_vk_await(queues, self->half_tickets[self->half], error)) {
            return false;
        }
    }
    *offset = self->half * HALF_STAGING + self->staged;
    self->staged += (size + TW_GPU_ALIGNMENT - 1) / TW_GPU_ALIGNMENT * TW_GPU_ALIGNMENT;
    return true;
}

static tw_vk_errand staged_errand(uint64_t size) {
    return (tw_vk_errand){.size = size, .queue = size >= WORTH_ANOTHER_QUEUE ? TW_VK_TRANSFER : TW_VK_COMPUTE};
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
        tw_vk_errand errand = staged_errand(TW_MIN(size - done, HALF_STAGING));
        if (!take_staging(device, errand.size, &errand.from_offset, error)) {
            return false;
        }
        errand.from = device->transfers.staging.handle;
        errand.to = page->handle;
        errand.to_offset = offset + done;
        memcpy(device->transfers.staging.mapped + errand.from_offset, (const uint8_t *)data + done, errand.size);
        if (!submit(device, &errand, error)) {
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
        tw_vk_errand errand = staged_errand(TW_MIN(size - done, HALF_STAGING));
        if (!take_staging(device, errand.size, &errand.to_offset, error)) {
            return false;
        }
        errand.to = device->transfers.staging.handle;
        errand.from = page->handle;
        errand.from_offset = offset + done;
        if (!submit(device, &errand, error) || !settle(device, error)) {
            return false;
        }
        memcpy(data + done, device->transfers.staging.mapped + errand.to_offset, errand.size);
    }
    return true;
}

// The command fills whole words, so the bytes at the edges are written.
static bool fill_page(tw_device *device, const tw_vk_page *page, uint64_t offset, uint64_t size, uint8_t value,
                      tw_error *error) {
    const uint8_t edge[] = {value, value, value};
    const uint64_t before = TW_MIN(-offset % 4, size), after = (size - before) % 4;
    const tw_vk_errand words = {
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
        const tw_vk_errand errand = {.from = source.page->handle,
                                     .to = target.page->handle,
                                     .from_offset = source.offset,
                                     .to_offset = target.offset,
                                     .size = TW_MIN(source.size, target.size)};
        if (!submit(device, &errand, error)) {
            return false;
        }
        done += errand.size;
    }
    return true;
}
