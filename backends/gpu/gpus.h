// The GPUs that there are kernels for, and the meaning of the runtime's results.
#pragma once

#include "backends/backend.h"
#include "backends/gpu/vendor.h"
#include "backends/lowering/lower.h"

#define TW_MAX_GPUS 32
#define TW_GPU_PEER_COPIES "TENSORWIRE_PEER_COPIES"

typedef struct {
    int ordinal; // the runtime's number for it
    tw_device_info info;
    tw_gpu_traits traits;
    bool is_unified; // its memory is the machine's
} tw_gpu;

const tw_gpu *tw_gpu_at(size_t index);
bool tw_gpu_allows_peer_copies(void);

// True for success. `doing` completes "CUDA could not ...".
TW_MUST_CHECK bool tw_gpu_check(tw_gpu_result result, const char *doing, tw_error *error);

// For a call that cleans up, whose failure leaves nothing to be done. A lost GPU fails the next call too.
static inline void tw_gpu_ignore(tw_gpu_result result) {
    (void)result;
}

// Members of tw_engine.
TW_MUST_CHECK bool tw_gpu_load(const tw_engine_options *options, tw_error *error);
size_t tw_gpu_count(void);
void tw_gpu_describe(size_t index, tw_device_info *info);
void tw_gpu_memory(size_t index, uint64_t *free_bytes, uint64_t *total_bytes);
