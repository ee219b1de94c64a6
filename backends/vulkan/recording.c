#include "backends/vulkan/recording.h"

#include "core/memory.h"

#define MOST_CUTS 1024 // of a launch for its work, which bounds what a small graph can make us record

typedef struct {
    tw_device *device;
    tw_vk_recording *recording;
    VkCommandBuffer commands; // of the open piece
    VkPipeline bound;
    uint64_t work;
} recorder;

static bool start_piece(recorder *self, tw_error *error) {
    tw_vk_recording *recording = self->recording;
    if (self->commands && !tw_vk_end(self->commands, error)) {
        return false;
    }
    VkCommandBuffer *pieces =
        tw_grow(recording->pieces, &recording->capacity, recording->count + 1, sizeof(VkCommandBuffer));
    if (!pieces) {
        return tw_fail_memory(error);
    }
    recording->pieces = pieces;
    VkCommandBuffer *piece = &pieces[recording->count++];
    const bool begun = tw_vk_begin(&self->device->queues, TW_VK_COMPUTE, piece, error);
    *self = (recorder){.device = self->device, .recording = recording, .commands = *piece};
    return begun;
}

static bool record_launch(recorder *self, const tw_vk_launch_list *launch_list, size_t index, tw_error *error) {
    const tw_launch *launch = &launch_list->launches.items[index];
    const tw_vk_gpu *gpu = self->device->gpu;
    VkPipelineLayout layout = self->device->pipelines.layout;
    VkPipeline pipeline;
    if (!tw_vk_pipeline_for(&self->device->pipelines, launch, &pipeline, error)) {
        return false;
    }
    const uint64_t cuts = TW_MIN(launch->work / gpu->choices.piece_work + 1, MOST_CUTS);
    const uint32_t together = (uint32_t)TW_MIN((launch->workgroups + cuts - 1) / cuts, gpu->can.most_workgroups);
    const uint32_t offset = (uint32_t)index * launch_list->stride;
    for (uint32_t first = 0; first < launch->workgroups; first += together) {
        const uint32_t workgroups = TW_MIN(together, launch->workgroups - first);
        const uint64_t work = (launch->work / launch->workgroups + 1) * workgroups;
        if (self->work && self->work + work > gpu->choices.piece_work && !start_piece(self, error)) {
            return false;
        }
        if (first == 0 && launch->after_barrier && self->work) {
            tw_vk_barrier(self->commands);
        }
        if (self->bound != pipeline) {
            tw_vk.CmdBindPipeline(self->commands, VK_PIPELINE_BIND_POINT_COMPUTE, self->bound = pipeline);
        }
        tw_vk.CmdBindDescriptorSets(self->commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &launch_list->set, 1,
                                    &offset);
        tw_vk.CmdPushConstants(self->commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof first, &first);
        tw_vk.CmdDispatch(self->commands, workgroups, 1, 1);
        self->work += work;
    }
    return true;
}

static void note_time(const recorder *self, VkQueryPool clock, size_t finished) {
    if (clock) {
        tw_vk.CmdResetQueryPool(self->commands, clock, (uint32_t)finished, 1);
        tw_vk.CmdWriteTimestamp(self->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, clock, (uint32_t)finished);
        tw_vk_barrier(self->commands);
    }
}

bool tw_vk_record(tw_device *device, const tw_vk_launch_list *launch_list, VkQueryPool clock,
                  tw_vk_recording *recording, tw_error *error) {
    recorder self = {.device = device, .recording = recording};
    if (!start_piece(&self, error)) {
        return false;
    }
    note_time(&self, clock, 0);
    for (size_t i = 0; i < launch_list->launches.count; i++) {
        if (!record_launch(&self, launch_list, i, error)) {
            return false;
        }
        note_time(&self, clock, i + 1);
    }
    return tw_vk_end(self.commands, error);
}

// Commands cannot be submitted while they run.
bool tw_vk_submit_recording(tw_device *device, tw_vk_recording *recording, tw_error *error) {
    bool submitted = tw_vk_await(&device->queues, recording->fence_value, error);
    for (size_t i = 0; submitted && i < recording->count; i++) {
        submitted = tw_vk_submit(&device->queues, TW_VK_COMPUTE, recording->pieces[i], error);
    }
    recording->fence_value = device->queues.submitted;
    return submitted;
}

void tw_vk_free_recording(tw_device *device, tw_vk_recording *recording) {
    tw_vk_drain(&device->queues);
    if (recording->count) {
        tw_vk.FreeCommandBuffers(device->handle, device->queues.pools[TW_VK_COMPUTE], (uint32_t)recording->count,
                                 recording->pieces);
    }
    free(recording->pieces);
}
