#include "backends/gpu/gpus.h"

#include <stdlib.h>

#include "backends/coverage.h"

static tw_gpu gpus[TW_MAX_GPUS];
static size_t gpu_count;
static bool allows_peer_copies;

static const struct {
    tw_gpu_result result;
    tw_code code;
    const char *cause;
} FAILURES[] = {
    {GPU(ErrorOutOfMemory), TW_EXHAUSTED, "the GPU is out of memory"},
    {GPU(ErrorNoDevice), TW_NOT_FOUND, "no driver has found a GPU"},
    {GPU(ErrorInsufficientDriver), TW_NOT_FOUND, "no driver is installed, or it is older than this build's toolkit"},
    {GPU(ErrorNoBinaryForGpu), TW_UNSUPPORTED, "this build has kernels only for " TW_GPU_TARGETS},
    {GPU(ErrorLaunchTimeOut), TW_UNAVAILABLE, "the GPU was lost: a display's watchdog has reset it"},
    {GPU(ErrorLaunchFailure), TW_UNAVAILABLE, "the GPU was lost: a kernel has failed"},
    {GPU(ErrorIllegalAddress), TW_UNAVAILABLE, "the GPU was lost: a kernel has used a bad address"},
    {GPU(ErrorECCNotCorrectable), TW_UNAVAILABLE, "the GPU was lost: its memory is faulty"},
};

bool tw_gpu_check(tw_gpu_result result, const char *doing, tw_error *error) {
    if (result == GPU(Success)) {
        return true;
    }
    // The runtime also keeps the error for whoever asks next, which might be ggml.
    tw_gpu_ignore(GPU(GetLastError)());
    for (size_t i = 0; i < TW_COUNT(FAILURES); i++) {
        if (FAILURES[i].result == result) {
            return tw_fail(error, FAILURES[i].code, TW_GPU_API " could not %s: %s", doing, FAILURES[i].cause);
        }
    }
    return tw_fail(error, TW_SYSTEM_ERROR, TW_GPU_API " could not %s: %s (%d)", doing, GPU(GetErrorString)(result),
                   (int)result);
}

const tw_gpu *tw_gpu_at(size_t index) {
    return &gpus[index];
}

size_t tw_gpu_count(void) {
    return gpu_count;
}

bool tw_gpu_allows_peer_copies(void) {
    return allows_peer_copies;
}

// None of these calls wakes the GPU.
static bool inspect(tw_gpu *gpu, int ordinal, tw_error *error) {
    tw_gpu_properties found;
    int driver;
    char architecture[32];
    if (!tw_gpu_check(GPU(GetDeviceProperties)(&found, ordinal), "describe a GPU", error) ||
        !tw_gpu_check(GPU(DriverGetVersion)(&driver), "describe its driver", error)) {
        return false;
    }
    if (!tw_gpu_architecture(&found, architecture)) {
        return tw_fail(error, TW_UNSUPPORTED, "%s is %s, and this build has kernels only for " TW_GPU_TARGETS,
                       found.name, architecture);
    }
    *gpu = (tw_gpu){
        .ordinal = ordinal,
        .info = {.kind = found.integrated ? TW_KIND_INTEGRATED_GPU : TW_KIND_DISCRETE_GPU,
                 .exact_sizes = true,
                 .alignment = 256,
                 .max_buffer = SIZE_MAX},
        .traits = {.lanes = (uint32_t)found.warpSize,
                   .units = (uint32_t)found.multiProcessorCount,
                   .has_dots = true,
                   .has_matrices = TW_GPU_HAS_MATRICES && found.warpSize == 32},
        .is_unified = TW_GPU_MANAGES_UNIFIED && found.integrated && found.managedMemory,
    };
    tw_device_info *info = &gpu->info;
    tw_format(info->name, sizeof info->name, TW_GPU_NAME "%d", ordinal);
    tw_format(info->description, sizeof info->description, "%.80s; %s, %d lanes", found.name, architecture,
              found.warpSize);
    tw_format(info->identity, sizeof info->identity, "%04x:%02x:%02x.0", found.pciDomainID, found.pciBusID,
              found.pciDeviceID);
    tw_format(info->driver, sizeof info->driver, TW_GPU_API " %d", driver);
    return true;
}

// If no GPU can be used, the error is the last one's reason.
bool tw_gpu_load(const tw_engine_options *options, tw_error *error) {
    (void)options; // nothing is compiled at run time but PTX, which the driver keeps by itself
    const char *peers = getenv(TW_GPU_PEER_COPIES);
    if (peers && *peers && strcmp(peers, "0") != 0 && strcmp(peers, "1") != 0) {
        return tw_fail(error, TW_INVALID, TW_GPU_PEER_COPIES " takes 0 or 1");
    }
    allows_peer_copies = !peers || *peers != '0';
    tw_native_init_vocabulary();
    gpu_count = 0;
    int count = 0;
    const tw_gpu_result result = GPU(GetDeviceCount)(&count);
    if (!tw_gpu_check(result == GPU(Success) && count == 0 ? GPU(ErrorNoDevice) : result, "start", error)) {
        return false;
    }
    for (int ordinal = 0; ordinal < count && gpu_count < TW_MAX_GPUS; ordinal++) {
        gpu_count += inspect(&gpus[gpu_count], ordinal, error);
    }
    return gpu_count > 0;
}

void tw_gpu_describe(size_t index, tw_device_info *info) {
    *info = gpus[index].info;
}

// A GPU that cannot say has none, and says why when it is opened.
void tw_gpu_memory(size_t index, uint64_t *free_bytes, uint64_t *total_bytes) {
    size_t available, total;
    tw_error ignored;
    const bool known = tw_gpu_check(GPU(SetDevice)(gpus[index].ordinal), "start", &ignored) &&
                       tw_gpu_check(GPU(MemGetInfo)(&available, &total), "measure its memory", &ignored);
    *free_bytes = known ? available : 0;
    *total_bytes = known ? total : 0;
}
