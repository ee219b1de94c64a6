#include "backends/vulkan/queues.h"

bool tw_vk_queues_open(tw_vk_queues *self, VkDevice device, const tw_vk_choices *choices, tw_error *error) {
    self->device = device;
    for (int queue = 0; queue < TW_VK_QUEUES; queue++) {
        const VkCommandPoolCreateInfo pool = {
            .sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
            .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
            .queueFamilyIndex = queue == TW_VK_COMPUTE ? choices->compute_family : choices->transfer_family,
        };
        tw_vk.GetDeviceQueue(device, pool.queueFamilyIndex, 0, &self->queues[queue]);
        if (!tw_vk_check(tw_vk.CreateCommandPool(device, &pool, NULL, &self->pools[queue]), "make a queue", error)) {
            return false;
        }
    }
    const VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                            .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    const VkSemaphoreCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &type};
    return tw_vk_check(tw_vk.CreateSemaphore(device, &info, NULL, &self->timeline), "make a semaphore", error);
}

void tw_vk_queues_close(tw_vk_queues *self) {
    for (int queue = 0; queue < TW_VK_QUEUES; queue++) {
        tw_vk.DestroyCommandPool(self->device, self->pools[queue], NULL);
    }
    tw_vk.DestroySemaphore(self->device, self->timeline, NULL);
}

static void order_writes(VkCommandBuffer commands, VkPipelineStageFlags before, VkPipelineStageFlags after,
                         VkAccessFlags written, VkAccessFlags accessed) {
    const VkMemoryBarrier barrier = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = written, .dstAccessMask = accessed};
    tw_vk.CmdPipelineBarrier(commands, before, after, 0, 1, &barrier, 0, NULL, 0, NULL);
}

void tw_vk_barrier(VkCommandBuffer commands) {
    order_writes(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                 VK_ACCESS_SHADER_WRITE_BIT, VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
}

bool tw_vk_begin(tw_vk_queues *self, tw_vk_queue queue, VkCommandBuffer *commands, tw_error *error) {
    const VkCommandBufferAllocateInfo one = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                             .commandPool = self->pools[queue],
                                             .commandBufferCount = 1};
    const VkCommandBufferBeginInfo start = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    const VkResult allocated = *commands ? VK_SUCCESS : tw_vk.AllocateCommandBuffers(self->device, &one, commands);
    if (!tw_vk_check(allocated, "record commands", error) ||
        !tw_vk_check(tw_vk.BeginCommandBuffer(*commands, &start), "record commands", error)) {
        return false;
    }
    order_writes(*commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                 VK_ACCESS_MEMORY_WRITE_BIT, VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT);
    return true;
}

bool tw_vk_end(VkCommandBuffer commands, tw_error *error) {
    order_writes(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_MEMORY_WRITE_BIT,
                 VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
    return tw_vk_check(tw_vk.EndCommandBuffer(commands), "record commands", error);
}

static bool is_sound(const tw_vk_queues *self, tw_error *error) {
    if (self->failure.code) {
        *error = self->failure;
    }
    return !self->failure.code;
}

// On one queue the barrier at the start of the commands keeps the order, at less cost than the semaphore.
bool tw_vk_submit(tw_vk_queues *self, tw_vk_queue queue, VkCommandBuffer commands, tw_error *error) {
    const uint64_t fence_value = self->submitted + 1;
    const uint32_t waits = self->last_used != self->queues[queue];
    const VkTimelineSemaphoreSubmitInfo timeline_values = {
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
        .waitSemaphoreValueCount = waits,
        .pWaitSemaphoreValues = &self->submitted,
        .signalSemaphoreValueCount = 1,
        .pSignalSemaphoreValues = &fence_value,
    };
    const VkSubmitInfo info = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
        .pNext = &timeline_values,
        .waitSemaphoreCount = waits,
        .pWaitSemaphores = &self->timeline,
        .pWaitDstStageMask = &(VkPipelineStageFlags){VK_PIPELINE_STAGE_ALL_COMMANDS_BIT},
        .commandBufferCount = 1,
        .pCommandBuffers = &commands,
        .signalSemaphoreCount = 1,
        .pSignalSemaphores = &self->timeline,
    };
    if (!self->failure.code &&
        tw_vk_check(tw_vk.QueueSubmit(self->queues[queue], 1, &info, VK_NULL_HANDLE), "submit work", &self->failure)) {
        self->submitted = fence_value;
        self->last_used = self->queues[queue];
    }
    return is_sound(self, error);
}

bool tw_vk_await(tw_vk_queues *self, uint64_t fence_value, tw_error *error) {
    const VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                      .semaphoreCount = 1,
                                      .pSemaphores = &self->timeline,
                                      .pValues = &fence_value};
    if (fence_value > self->finished && !self->failure.code &&
        tw_vk_check(tw_vk.WaitSemaphores(self->device, &info, UINT64_MAX), "finish its work", &self->failure)) {
        self->finished = fence_value;
    }
    return is_sound(self, error);
}

void tw_vk_drain(tw_vk_queues *self) {
    tw_error ignored;
    if (!tw_vk_await(self, self->submitted, &ignored)) {
        tw_vk.DeviceWaitIdle(self->device);
    }
}
