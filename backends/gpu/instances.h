// The kernels as they are compiled. Each has an instance for any types, and the hot ones have more, in which the types
// that models use are constants.
#pragma once

#include "backends/lowering/lower.h"

#ifdef __cplusplus
extern "C" {
#endif

// Takes a tw_kernel_arguments, and the number of its first group as a uint32_t.
typedef struct {
    tw_gpu_kernel kernel;
    uint32_t variant;
    uint64_t forms; // a byte for each operand: one more than the form that it must have, or 0
    const void *function;
} tw_gpu_instance;

// Each list ends with a null function. The first instance that fits is the best.
extern const tw_gpu_instance tw_attention_instances[], tw_general_instances[], tw_matmul_instances[],
    tw_matvec_instances[];

// Every launch that tw_lower makes has one.
const tw_gpu_instance *tw_gpu_instance_for(const tw_launch *launch);

#ifdef __cplusplus
}
#endif
