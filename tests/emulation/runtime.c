// Devices and memory.
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/list.h"
#include "tests/emulation/emulation.h"

#define MEMORY (2 * TW_GIB)

typedef struct {
    tw_item item;
    uint8_t *start;
    size_t size;
    int owner;
} allocation;

tw_emulation_settings tw_emulation;

static _Atomic long calls_until_failure;
static bool keeps_failing;
static _Thread_local int current_gpu = TW_NOWHERE;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tw_list allocations;

void tw_emulation_abort(const char *rule, const char *function) {
    fprintf(stderr, "the emulated GPU's %s demands that %s\n", function, rule);
    abort();
}

bool tw_emulation_fails(const char *name) {
    if (name && tw_emulation.logs) {
        fprintf(stderr, "emulated: %s\n", name);
    }
    const long left = calls_until_failure--;
    return left == 1 || (left < 1 && keeps_failing);
}

static long setting(const char *name, long usual) {
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : usual;
}

// ---- Devices

// The settings are read here, since it is the engine's first call whenever it is loaded.
cudaError_t cudaGetDeviceCount(int *count) {
    tw_emulation = (tw_emulation_settings){.gpus = (unsigned)setting("EMULATED_GPUS", 1),
                                           .lanes = (unsigned)setting("EMULATED_LANES", 32),
                                           .reverses = setting("EMULATED_REVERSE", 0),
                                           .is_unified = setting("EMULATED_UNIFIED", 0),
                                           .garbles_peers = setting("EMULATED_GARBLE", 0),
                                           .logs = setting("EMULATED_LOG", 0)};
    const char *failing = getenv("EMULATED_FAIL");
    calls_until_failure = setting("EMULATED_FAIL", 0);
    keeps_failing = failing && *failing == '+';
    *count = (int)tw_emulation.gpus;
    return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetLastError(void) {
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t result) {
    return result == cudaSuccess ? "no error" : "an emulated error";
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = 1;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    *properties = (struct cudaDeviceProp){.name = "emulated",
                                          .major = 8,
                                          .warpSize = (int)tw_emulation.lanes,
                                          .multiProcessorCount = 4,
                                          .integrated = tw_emulation.is_unified,
                                          .managedMemory = true,
                                          .pciBusID = 0xe0 + device};
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    TW_DEMAND((unsigned)device < tw_emulation.gpus);
    current_gpu = device;
    return cudaSuccess;
}

int tw_emulation_current_gpu(void) {
    TW_DEMAND(current_gpu != TW_NOWHERE);
    return current_gpu;
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    *can = device != peer;
    return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
    TW_DEMAND(peer != tw_emulation_current_gpu() && flags == 0);
    return tw_emulation_fails(__func__) ? cudaErrorLaunchFailure : cudaSuccess;
}

// ---- Memory

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    const int gpu = tw_emulation_current_gpu();
    *available = *total = MEMORY;
    pthread_mutex_lock(&lock);
    for (const allocation *next = tw_list_first(&allocations); next; next = (const allocation *)next->item.next) {
        *available -= next->owner == gpu ? TW_MIN(next->size, *available) : 0;
    }
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

// New memory holds what no float is.
static cudaError_t allocate(void **memory, size_t size, int owner, const char *name) {
    if (tw_emulation_fails(name) || size > MEMORY) {
        return cudaErrorMemoryAllocation;
    }
    allocation *added = malloc(sizeof *added);
    TW_DEMAND(added && posix_memalign(memory, 256, size) == 0);
    *added = (allocation){.start = memset(*memory, 0xff, size), .size = size, .owner = owner};
    pthread_mutex_lock(&lock);
    tw_list_push(&allocations, &added->item);
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

// With the lock held.
static allocation *find(const uint8_t *start, size_t size) {
    allocation *next = tw_list_first(&allocations);
    while (next && !tw_range_fits((uintptr_t)start - (uintptr_t)next->start, size, next->size)) {
        next = (allocation *)next->item.next;
    }
    return next;
}

int tw_emulation_owner(const void *start, size_t size) {
    pthread_mutex_lock(&lock);
    const allocation *found = find(start, size);
    const int owner = found ? found->owner : TW_NOWHERE;
    pthread_mutex_unlock(&lock);
    return owner;
}

// The real runtime would first wait for the GPU. Here AddressSanitizer reports work that still needs the memory.
static cudaError_t release(void *memory, bool is_pinned) {
    if (memory) {
        pthread_mutex_lock(&lock);
        allocation *found = find(memory, 1);
        TW_DEMAND(found && found->start == memory && (found->owner == TW_PINNED) == is_pinned);
        tw_list_remove(&allocations, &found->item);
        pthread_mutex_unlock(&lock);
        free(found);
        free(memory);
    }
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t size) {
    return allocate(memory, size, tw_emulation_current_gpu(), __func__);
}

cudaError_t cudaMallocManaged(void **memory, size_t size, unsigned flags) {
    TW_DEMAND(tw_emulation.is_unified && flags == cudaMemAttachGlobal);
    return allocate(memory, size, tw_emulation_current_gpu(), __func__);
}

cudaError_t cudaHostAlloc(void **memory, size_t size, unsigned flags) {
    TW_DEMAND(flags == 0 || flags == cudaHostAllocMapped);
    return allocate(memory, size, TW_PINNED, __func__);
}

cudaError_t cudaHostGetDevicePointer(void **on_device, void *on_host, unsigned flags) {
    TW_DEMAND(tw_emulation_owner(on_host, 1) == TW_PINNED && flags == 0);
    *on_device = on_host;
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory) {
    return release(memory, false);
}

cudaError_t cudaFreeHost(void *memory) {
    return release(memory, true);
}

// What is in the list can be reached, so LeakSanitizer would not report it.
TW_EXPORT size_t tw_emulation_allocations(void) {
    return allocations.count;
}
