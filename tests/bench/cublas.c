#include "tests/bench/cublas.h"

#if __has_include(<cublas_v2.h>)
#include <cublas_v2.h>
#include <cuda.h>
#include <dlfcn.h>

#include "core/clock.h"
#include "core/half.h"
#include "core/memory.h"
#include "core/random.h"

#define REPEATS 20
#define RUNS 5
#define WEIGHT_BYTES (64 * TW_MIB) // of all copies together, at least, as for our own matmuls

// The headers rename some functions to their newest versions, which is the name to look for.
#define TEXT(name) #name
#define FIND(library, function) ((__typeof__(function) *)dlsym(library, TEXT(function)))
#define CALL(library, function, ...) (FIND(library, function) && FIND(library, function)(__VA_ARGS__) == 0)

typedef struct {
    void *driver, *blas;
    cublasHandle_t handle;
    int depth, outputs, tokens;
    size_t weight_bytes, copies;
    CUdeviceptr weights, inputs, result;
} session;

static bool multiply(const session *on) {
    __typeof__(cublasGemmEx) *matmul = FIND(on->blas, cublasGemmEx);
    const float one = 1, zero = 0;
    bool going = matmul;
    for (size_t i = 0; going && i < REPEATS; i++) {
        going = matmul(on->handle, CUBLAS_OP_T, CUBLAS_OP_N, on->outputs, on->tokens, on->depth, &one,
                       (void *)(on->weights + i % on->copies * on->weight_bytes), CUDA_R_16F, on->depth,
                       (void *)on->inputs, CUDA_R_16F, on->depth, &zero, (void *)on->result, CUDA_R_32F, on->outputs,
                       CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT) == CUBLAS_STATUS_SUCCESS;
    }
    return going && CALL(on->driver, cuStreamSynchronize, NULL);
}

// Equal values would draw less power, and so run at a higher clock.
static bool make_halves(const session *on, CUdeviceptr *memory, size_t size) {
    uint16_t *halves = tw_alloc(size);
    uint64_t state = 1;
    for (size_t i = 0; halves && i < size / 2; i++) {
        halves[i] = tw_float_to_half((float)(tw_random(&state) >> 40) * 0x1p-23f - 1);
    }
    const bool made =
        halves && CALL(on->driver, cuMemAlloc, memory, size) && CALL(on->driver, cuMemcpyHtoD, *memory, halves, size);
    free(halves);
    return made;
}

static bool measure(session *on, double *time) {
    on->weight_bytes = 2 * (size_t)on->depth * (size_t)on->outputs;
    on->copies = (WEIGHT_BYTES + on->weight_bytes - 1) / on->weight_bytes;
    bool going = CALL(on->blas, cublasCreate, &on->handle) &&
                 make_halves(on, &on->weights, on->copies * on->weight_bytes) &&
                 make_halves(on, &on->inputs, 2 * (size_t)on->depth * (size_t)on->tokens) &&
                 make_halves(on, &on->result, 4 * (size_t)on->outputs * (size_t)on->tokens);
    *time = INFINITY;
    for (int run = 0; going && run < RUNS; run++) {
        const int64_t start = tw_now();
        going = multiply(on);
        *time = fmin(*time, (double)(tw_now() - start) / REPEATS);
    }
    return going && CALL(on->driver, cuMemFree, on->weights) && CALL(on->driver, cuMemFree, on->inputs) &&
           CALL(on->driver, cuMemFree, on->result) && CALL(on->blas, cublasDestroy, on->handle);
}

bool tw_time_cublas(const char *pci_address, int depth, int outputs, int tokens, double *time, tw_error *error) {
    static const char *const NAMES[] = {"libcublas.so.13", "libcublas.so.12", "/usr/local/cuda/lib64/libcublas.so"};
    session on = {.driver = dlopen("libcuda.so.1", RTLD_NOW), .depth = depth, .outputs = outputs, .tokens = tokens};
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
    return measure(&on, time) || tw_fail(error, TW_SYSTEM_ERROR, "a call to cuBLAS failed");
}

#else
bool tw_time_cublas(const char *pci_address, int depth, int outputs, int tokens, double *time, tw_error *error) {
    (void)pci_address, (void)depth, (void)outputs, (void)tokens, (void)time;
    return tw_fail(error, TW_UNSUPPORTED, "this program was built without cuBLAS's headers");
}
#endif
