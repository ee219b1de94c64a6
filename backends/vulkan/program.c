#include "backends/vulkan/program.h"

#include <string.h>

#include "backends/codebooks.h"
#include "backends/vulkan/recording.h"
#include "core/clock.h"
#include "core/memory.h"

static const uint16_t CODEBOOKS[TW_CODEBOOK_ENTRIES] = {
#include "backends/codebooks.def"
};

struct tw_program {
    tw_vk_launch_list launch_list;
    tw_scratch *scratch;
    tw_vk_page arguments; // those of each launch, then the codebooks, then the table of pages
    VkDescriptorPool descriptors;
    tw_vk_recording recording;
};

// An operand within one page gets a plain address. For any other, its pages are added to the table.
static bool find_address(const tw_device *device, const tw_buffer *buffer, const tw_location *at, tw_bytes *table,
                         uint64_t *address) {
    const uint32_t shift = device->gpu->choices.page_shift;
    const uint64_t first = at->offset >> shift, last = (at->offset + at->span - 1) >> shift;
    const uint64_t within = at->offset - (first << shift);
    if (first == last) {
        *address = buffer->pages[first].address + within;
        return true;
    }
    *address = UINT64_C(1) << TW_PAGED_BIT | (table->size / sizeof *address << shift) | within;
    for (uint64_t page = first; page <= last; page++) {
        uint8_t *entry = tw_bytes_extend(table, sizeof *address);
        if (!entry) {
            return false;
        }
        memcpy(entry, &buffer->pages[page].address, sizeof *address);
    }
    return true;
}

static bool find_addresses(const tw_device *device, tw_program *self, tw_buffer *const *buffers, tw_bytes *table) {
    const tw_launches *list = &self->launch_list.launches;
    for (tw_launch *launch = list->items; launch < list->items + list->count; launch++) {
        for (size_t slot = 0; slot < TW_OPERANDS; slot++) {
            const tw_location *at = &launch->locations[slot];
            if (at->span &&
                !find_address(device, at->buffer == TW_SCRATCH ? self->scratch->buffer : buffers[at->buffer], at, table,
                              &launch->arguments.operands[slot].address)) {
                return false;
            }
        }
    }
    return true;
}

static bool upload_arguments(tw_device *device, tw_program *self, const tw_bytes *table, tw_error *error) {
    const tw_vk_choices *choices = &device->gpu->choices;
    const uint64_t alignment = TW_MAX(device->gpu->can.uniform_alignment, 16);
    const tw_launches *list = &self->launch_list.launches;
    self->launch_list.stride = (uint32_t)((sizeof(tw_kernel_arguments) + alignment - 1) / alignment * alignment);
    const size_t codebooks_offset = list->count * self->launch_list.stride;
    const size_t table_offset = codebooks_offset + sizeof CODEBOOKS, size = table_offset + table->size;
    if (!tw_vk_make_page(device, &self->arguments, size, &choices->for_tensors, choices->maps_tensors, error)) {
        return false;
    }
    uint8_t *image = tw_alloc_zeroed(size, 1);
    if (!image) {
        return tw_fail_memory(error);
    }
    for (size_t i = 0; i < list->count; i++) {
        tw_kernel_arguments *arguments = &list->items[i].arguments;
        arguments->fault = device->fault.address;
        arguments->pages = self->arguments.address + table_offset;
        arguments->codebooks = self->arguments.address + codebooks_offset;
        arguments->page_shift = choices->page_shift;
        memcpy(image + i * self->launch_list.stride, arguments, sizeof *arguments);
    }
    memcpy(image + codebooks_offset, CODEBOOKS, sizeof CODEBOOKS);
    if (table->size) {
        memcpy(image + table_offset, table->data, table->size);
    }
    const bool written = tw_vk_write_page(device, &self->arguments, 0, image, size, error);
    free(image);
    return written;
}

static bool describe_arguments(tw_device *device, tw_program *self, tw_error *error) {
    const VkDescriptorPoolSize one = {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
    const VkDescriptorPoolCreateInfo pool = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1, .poolSizeCount = 1, .pPoolSizes = &one};
    if (!tw_vk_check(tw_vk.CreateDescriptorPool(device->handle, &pool, NULL, &self->descriptors), "make a descriptor",
                     error)) {
        return false;
    }
    const VkDescriptorSetAllocateInfo set = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                             .descriptorPool = self->descriptors,
                                             .descriptorSetCount = 1,
                                             .pSetLayouts = &device->pipelines.set_layout};
    if (!tw_vk_check(tw_vk.AllocateDescriptorSets(device->handle, &set, &self->launch_list.set), "make a descriptor",
                     error)) {
        return false;
    }
    const VkDescriptorBufferInfo window = {self->arguments.handle, 0, self->launch_list.stride};
    const VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                        .dstSet = self->launch_list.set,
                                        .descriptorCount = 1,
                                        .descriptorType = one.type,
                                        .pBufferInfo = &window};
    tw_vk.UpdateDescriptorSets(device->handle, 1, &write, 0, NULL);
    return true;
}

static bool build(tw_device *device, tw_program *self, tw_buffer *const *buffers, tw_error *error) {
    tw_bytes table = {0};
    const bool built = tw_scratch_take(&device->scratch, self->launch_list.launches.scratch, &self->scratch, error) &&
                       (find_addresses(device, self, buffers, &table) || tw_fail_memory(error)) &&
                       upload_arguments(device, self, &table, error) && describe_arguments(device, self, error) &&
                       tw_vk_record(device, &self->launch_list, VK_NULL_HANDLE, &self->recording, error);
    tw_bytes_free(&table);
    return built;
}

bool tw_vk_compile(tw_device *device, const tw_graph *graph, tw_buffer *const *buffers, tw_program **program,
                   tw_error *error) {
    tw_program *self = tw_new(tw_program);
    if (!self) {
        return tw_fail_memory(error);
    }
    if (!tw_lower(&self->launch_list.launches, graph, &device->gpu->choices.traits, error) ||
        (self->launch_list.launches.count && !build(device, self, buffers, error))) {
        tw_vk_discard(device, self);
        return false;
    }
    *program = self;
    return true;
}

bool tw_vk_run(tw_device *device, tw_program *program, tw_error *error) {
    return tw_vk_submit_recording(device, &program->recording, error);
}

void tw_vk_discard(tw_device *device, tw_program *program) {
    tw_vk_free_recording(device, &program->recording);
    tw_vk.DestroyDescriptorPool(device->handle, program->descriptors, NULL);
    tw_vk_free_page(device, &program->arguments);
    tw_scratch_give_back(&device->scratch, program->scratch);
    tw_launches_free(&program->launch_list.launches);
    free(program);
}

// ---- Profiles

// Fills `times` with the GPU's ticks.
static bool run_timed(tw_device *device, const tw_vk_launch_list *launch_list, uint64_t *times, tw_error *error) {
    const VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                        .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                        .queryCount = (uint32_t)launch_list->launches.count + 1};
    VkQueryPool clock;
    if (!tw_vk_check(tw_vk.CreateQueryPool(device->handle, &info, NULL, &clock), "make a clock", error)) {
        return false;
    }
    tw_vk_recording timed = {0};
    const bool ran = tw_vk_record(device, launch_list, clock, &timed, error) &&
                     tw_vk_submit_recording(device, &timed, error) && tw_vk_wait(device, error) &&
                     tw_vk_check(tw_vk.GetQueryPoolResults(device->handle, clock, 0, info.queryCount,
                                                           info.queryCount * sizeof *times, times, sizeof *times,
                                                           VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                                 "read its clock", error);
    tw_vk_free_recording(device, &timed);
    tw_vk.DestroyQueryPool(device->handle, clock, NULL);
    return ran;
}

// The two clocks are matched by taking the last kernel to have ended just now.
bool tw_vk_profile(tw_device *device, tw_program *program, tw_kernel_visitor *visit, void *context, tw_error *error) {
    const tw_vk_gpu *gpu = device->gpu;
    const tw_launches *list = &program->launch_list.launches;
    const uint32_t bits = gpu->can.families[gpu->choices.compute_family].timestampValidBits;
    if (bits == 0 || list->count == 0) {
        return tw_vk_run(device, program, error) && tw_vk_wait(device, error);
    }
    uint64_t *times = tw_alloc_zeroed(list->count + 1, sizeof *times);
    const bool ran = (times || tw_fail_memory(error)) && run_timed(device, &program->launch_list, times, error);
    const int64_t now = tw_now();
    for (size_t i = 0; ran && i < list->count; i++) {
        int64_t ago[2];
        for (size_t end = 0; end < 2; end++) {
            const uint64_t ticks = (times[list->count] - times[i + end]) & UINT64_MAX >> (64 - bits);
            ago[end] = (int64_t)((double)ticks * gpu->can.nanoseconds_per_tick);
        }
        visit(context, list->items[i].label, tw_launch_tensor(&list->items[i]), now - ago[0], now - ago[1]);
    }
    free(times);
    return ran;
}
