// All that the host code needs to know about CUDA and HIP. GPU(Malloc) is cudaMalloc or hipMalloc.
#pragma once

#include <string.h>

#include "core/text.h"

#ifdef TW_HIP
#include <hip/hip_runtime_api.h>

#define GPU(name) hip##name
#define TW_GPU_API "HIP"
#define TW_GPU_NAME "ROCm"
#define TW_GPU_HAS_MATRICES false
#define TW_GPU_MANAGES_UNIFIED false // that would be the host's share of an APU's memory, and hipMalloc gives the GPU's
#define TW_GPU_PINNED (hipHostMallocMapped | hipHostMallocCoherent)
#define hipHostAlloc hipHostMalloc
#define hipFreeHost hipHostFree

typedef hipDeviceProp_t tw_gpu_properties;

static inline hipError_t tw_gpu_instantiate(hipGraphExec_t *executable, hipGraph_t graph) {
    return hipGraphInstantiate(executable, graph, NULL, NULL, 0);
}

// Says what the GPU is, and whether there are kernels for it.
static inline bool tw_gpu_architecture(const tw_gpu_properties *gpu, char name[32]) {
    char word[36];
    tw_format(name, 32, "%.*s", (int)strcspn(gpu->gcnArchName, ":"), gpu->gcnArchName);
    tw_format(word, sizeof word, " %s ", name);
    return strstr(" " TW_GPU_TARGETS " ", word) != NULL;
}

#else
#include <cuda_runtime_api.h>

#define GPU(name) cuda##name
#define TW_GPU_API "CUDA"
#define TW_GPU_NAME "CUDA"
#define TW_GPU_HAS_MATRICES true
#define TW_GPU_MANAGES_UNIFIED true
#define TW_GPU_PINNED cudaHostAllocMapped
#define cudaErrorOutOfMemory cudaErrorMemoryAllocation
#define cudaErrorLaunchTimeOut cudaErrorLaunchTimeout
#define cudaErrorECCNotCorrectable cudaErrorECCUncorrectable
#define cudaErrorNoBinaryForGpu cudaErrorNoKernelImageForDevice

typedef struct cudaDeviceProp tw_gpu_properties;

static inline cudaError_t tw_gpu_instantiate(cudaGraphExec_t *executable, cudaGraph_t graph) {
    return cudaGraphInstantiateWithFlags(executable, graph, 0);
}

// The driver compiles the PTX for any GPU that is newer than the targets.
static inline bool tw_gpu_architecture(const tw_gpu_properties *gpu, char name[32]) {
    tw_format(name, 32, "sm_%d%d", gpu->major, gpu->minor);
    return 10 * gpu->major + gpu->minor >= 75;
}
#endif

typedef GPU(Error_t) tw_gpu_result;
typedef GPU(Stream_t) tw_gpu_stream;
typedef GPU(Event_t) tw_gpu_event;
