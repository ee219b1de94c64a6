#include "backends/gpu/instances.h"

// A kernel for a few rows can take fewer, and repeats the last. With ids each row has other weights.
static bool has_room(const tw_gpu_instance *instance, const tw_launch *launch) {
    const bool is_matvec = launch->kernel == TW_KERNEL_MATVEC_FLOATS || launch->kernel == TW_KERNEL_MATVEC_DOTS;
    const bool takes_fewer = is_matvec ? launch->variant > 1 : launch->kernel == TW_KERNEL_ATTENTION_ROWS;
    return takes_fewer ? instance->variant >= launch->variant : instance->variant == launch->variant;
}

static bool fits(const tw_gpu_instance *instance, const tw_launch *launch) {
    bool fitting = instance->kernel == launch->kernel && has_room(instance, launch);
    for (size_t slot = 0; fitting && slot < TW_OPERANDS; slot++) {
        const uint8_t wanted = (uint8_t)(instance->forms >> 8 * slot);
        fitting = !wanted || wanted == launch->arguments.operands[slot].form + 1;
    }
    return fitting;
}

const tw_gpu_instance *tw_gpu_instance_for(const tw_launch *launch) {
    static const tw_gpu_instance *const LISTS[] = {tw_general_instances, tw_matvec_instances, tw_matmul_instances,
                                                   tw_attention_instances};
    for (size_t i = 0; i < TW_COUNT(LISTS); i++) {
        for (const tw_gpu_instance *instance = LISTS[i]; instance->function; instance++) {
            if (fits(instance, launch)) {
                return instance;
            }
        }
    }
    return NULL;
}
