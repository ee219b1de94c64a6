#include "backends/cpu/device.h"

#include <sys/mman.h>

#include "core/memory.h"

#define HUGE_PAGE (2 * TW_MIB)

static size_t mapped_size(uint64_t size) {
    return (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
}

// Decoding streams through all the weights, and would miss the TLB at every small page.
static uint8_t *map_huge_pages(uint64_t size) {
    const int access = PROT_READ | PROT_WRITE, kind = MAP_PRIVATE | MAP_ANONYMOUS;
    uint8_t *start = size < SIZE_MAX / 2 ? mmap(NULL, mapped_size(size) + HUGE_PAGE, access, kind, -1, 0) : MAP_FAILED;
    if (start == MAP_FAILED) {
        return NULL;
    }
    const size_t lead = -(uintptr_t)start % HUGE_PAGE;
    munmap(start, lead);
    munmap(start + lead + mapped_size(size), HUGE_PAGE - lead);
    madvise(start + lead, size, MADV_HUGEPAGE);
    return start + lead;
}

bool tw_cpu_allocate(tw_device *device, uint64_t size, tw_buffer **buffer, tw_error *error) {
    (void)device;
    tw_buffer *self = tw_new(tw_buffer);
    if (!self || !(self->data = size < HUGE_PAGE ? tw_alloc_zeroed(size, 1) : map_huge_pages(size))) {
        free(self);
        return tw_fail_memory(error);
    }
    self->size = size;
    *buffer = self;
    return true;
}

void tw_cpu_release(tw_device *device, tw_buffer *buffer) {
    (void)device;
    if (buffer->size < HUGE_PAGE) {
        free(buffer->data);
    } else {
        munmap(buffer->data, mapped_size(buffer->size));
    }
    free(buffer->matrices);
    free(buffer);
}
