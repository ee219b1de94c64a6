#include "tests/bench/cublas.h"

#if __has_include(<cublas_v2.h>)
#include <cublas_v2.h>
#include <cuda.h>
#include <dlfcn.h>

#include "core/clock.h"

#define REPEATS 20
#define HALF_OF_A_THIRD 0x3555

// The headers rename some functions to their newest versions, which is the name to look for.
#define TEXT(name) #name
#define CALL(library, function, ...)                                                                                   \
    (dlsym(library, TEXT(function)) && ((__typeof__(function) *)dlsym(library, TEXT(function)))(__VA_ARGS__) == 0)

typedef struct {
    void *driver, *blas;
    cublasHandle_t handle;
    CUdeviceptr weights, inputs, result;
} session;

static bool multiply(const session *on, int depth, int outputs, int tokens, int repeats) {
    const float one = 1, zero = 0;
    bool going = true;
    for (int i = 0; going && i < repeats; i++) {
        going = CALL(on->blas, cublasGemmEx, on->handle, CUBLAS_OP_T, CUBLAS_OP_N, outputs, tokens, depth, &one,
                     (void *)on->weights, CUDA_R_16F, depth, (void *)on->inputs, CUDA_R_16F, depth, &zero,
                     (void *)on->result, CUDA_R_32F, outputs, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    }
    return going && CALL(on->driver, cuStreamSynchronize, NULL);
}

static bool make_halves(const session *on, CUdeviceptr *memory, size_t count) {
    return CALL(on->driver, cuMemAlloc, memory, 2 * count) &&
           CALL(on->driver, cuMemsetD16, *memory, HALF_OF_A_THIRD, count);
}

static bool measure(session *on, int depth, int outputs, int tokens, double *time) {
    bool going =
        CALL(on->blas, cublasCreate, &on->handle) && make_halves(on, &on->weights, (size_t)depth * (size_t)outputs) &&
        make_halves(on, &on->inputs, (size_t)depth * (size_t)tokens) &&
        make_halves(on, &on->result, 2 * (size_t)outputs * (size_t)tokens) && multiply(on, depth, outputs, tokens, 3);
    const int64_t start = tw_now();
    going = going && multiply(on, depth, outputs, tokens, REPEATS);
    *time = (double)(tw_now() - start) / REPEATS;
    return going && CALL(on->driver, cuMemFree, on->weights) && CALL(on->driver, cuMemFree, on->inputs) &&
           CALL(on->driver, cuMemFree, on->result) && CALL(on->blas, cublasDestroy, on->handle);
}

bool tw_time_cublas(const char *pci_address, int depth, int outputs, int tokens, double *time, tw_error *error) {
    static const char *const NAMES[] = {"libcublas.so.13", "libcublas.so.12", "/usr/local/cuda/lib64/libcublas.so"};
    session on = {.driver = dlopen("libcuda.so.1", RTLD_NOW)};
    for (size_t i = 0; on.driver && !on.blas && i < TW_COUNT(NAMES); i++) {
        on.blas = dlopen(NAMES[i], RTLD_NOW);
    }
    if (!on.blas) {
        return tw_fail(error, TW_NOT_FOUND, "%s is not installed", on.driver ? "cuBLAS" : "NVIDIA's driver");
    }
    CUdevice device;
    CUcontext context;
    if (!CALL(on.driver, cuInit, 0) || !CALL(on.driver, cuDeviceGetByPCIBusId, &device, pci_address) ||
        !CALL(on.driver, cuDevicePrimaryCtxRetain, &context, device) || !CALL(on.driver, cuCtxSetCurrent, context)) {
        return tw_fail(error, TW_NOT_FOUND, "CUDA has no GPU at '%s'", pci_address);
    }
    return measure(&on, depth, outputs, tokens, time) || tw_fail(error, TW_SYSTEM_ERROR, "a call to cuBLAS failed");
}

#else
bool tw_time_cublas(const char *pci_address, int depth, int outputs, int tokens, double *time, tw_error *error) {
    (void)pci_address, (void)depth, (void)outputs, (void)tokens, (void)time;
    return tw_fail(error, TW_UNSUPPORTED, "this program was built without cuBLAS's headers");
}
#endif
