// The part of CUDA's runtime that the engine uses, emulated. It is stricter than the real one: work is put off until
// something waits for it, so a missing wait gives wrong bytes, and a call that breaks a rule aborts.
//
//   EMULATED_GPUS=N      how many there are; 1 by default
//   EMULATED_LANES=64    the width of a warp; 32 by default
//   EMULATED_REVERSE=1   runs blocks, warps and threads from the last to the first
//   EMULATED_UNIFIED=1   the GPUs are integrated
//   EMULATED_GARBLE=1    copies between GPUs lose their last byte, and report success
//   EMULATED_FAIL=N      the Nth call that can fail does; with a plus sign, so does each one after it
//   EMULATED_LOG=1       prints "emulated: " and the name of the more telling calls on standard error
#pragma once

#include <stddef.h>

typedef enum {
    cudaSuccess,
    cudaErrorMemoryAllocation,
    cudaErrorNoDevice,
    cudaErrorInsufficientDriver,
    cudaErrorNoKernelImageForDevice,
    cudaErrorLaunchTimeout,
    cudaErrorLaunchFailure,
    cudaErrorIllegalAddress,
    cudaErrorECCUncorrectable,
} cudaError_t;

enum cudaMemcpyKind {
    cudaMemcpyHostToDevice,
    cudaMemcpyDeviceToHost,
    cudaMemcpyDeviceToDevice,
};

enum {
    cudaEventDisableTiming = 1,
    cudaHostAllocMapped,
    cudaMemAttachGlobal,
    cudaStreamCaptureModeRelaxed,
    cudaStreamNonBlocking,
};

struct cudaDeviceProp {
    char name[256];
    int major, minor, warpSize, multiProcessorCount, integrated, managedMemory, pciDomainID, pciBusID, pciDeviceID;
};

typedef struct {
    unsigned x, y, z;
} dim3;

typedef struct emulated_stream *cudaStream_t;
typedef struct emulated_event *cudaEvent_t;
typedef struct emulated_graph *cudaGraph_t, *cudaGraphExec_t;

cudaError_t cudaGetLastError(void);
const char *cudaGetErrorString(cudaError_t result);
cudaError_t cudaDriverGetVersion(int *version);
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer);
cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags);

cudaError_t cudaMemGetInfo(size_t *available, size_t *total);
cudaError_t cudaMalloc(void **memory, size_t size);
cudaError_t cudaMallocManaged(void **memory, size_t size, unsigned flags);
cudaError_t cudaHostAlloc(void **memory, size_t size, unsigned flags);
cudaError_t cudaHostGetDevicePointer(void **on_device, void *on_host, unsigned flags);
cudaError_t cudaFree(void *memory);
cudaError_t cudaFreeHost(void *memory);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t size,
                                cudaStream_t stream);
cudaError_t cudaLaunchKernel(const void *function, dim3 blocks, dim3 threads, void **parameters, size_t shared,
                             cudaStream_t stream);

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end);

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable);
