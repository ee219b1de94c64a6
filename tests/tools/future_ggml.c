// A ggml that does not exist yet. It is the real one, but for the few functions that it defines anew.
//
// Its buffers have calls inserted and reordered, and have lost the five older transfers, as ggml 1.0 announces. With
// FUTURE_BREAKS=clear a call that we need is gone too, and with FUTURE_BREAKS=rms_norm an op's parameter has moved.
#include <ggml-backend.h>
#include <stdlib.h>
#include <string.h>

#include "core/base.h"

typedef struct {
    void (*inserted_first)(ggml_backend_buffer_t);
    void *(*get_base)(ggml_backend_buffer_t);
    void (*free_buffer)(ggml_backend_buffer_t);
    void (*get_tensor_n)(ggml_backend_buffer_t, const struct ggml_tensor *const *, void *const *, const size_t *,
                         const size_t *, size_t);
    void (*set_tensor_n)(ggml_backend_buffer_t, struct ggml_tensor *const *, const void *const *, const size_t *,
                         const size_t *, size_t);
    void (*inserted_later[9])(ggml_backend_buffer_t);
    enum ggml_status (*init_tensor)(ggml_backend_buffer_t, struct ggml_tensor *);
    void (*memset_tensor)(ggml_backend_buffer_t, struct ggml_tensor *, uint8_t, size_t, size_t);
    void (*clear)(ggml_backend_buffer_t, uint8_t);
    void (*reset)(ggml_backend_buffer_t);
    bool (*cpy_tensor_n)(ggml_backend_buffer_t, const struct ggml_tensor *const *, struct ggml_tensor *const *, size_t);
} buffer_calls;

struct ggml_backend_buffer {
    buffer_calls calls;
    size_t size;
    ggml_backend_buffer_type_t type;
    void *inserted_field;
    void *context;
};

static bool breaks(const char *what) {
    const char *setting = getenv("FUTURE_BREAKS");
    return setting && strcmp(setting, what) == 0;
}

TW_EXPORT ggml_backend_buffer_t ggml_backend_buffer_init(ggml_backend_buffer_type_t type, buffer_calls calls,
                                                         void *context, size_t size) {
    ggml_backend_buffer_t buffer = malloc(sizeof *buffer);
    GGML_ASSERT(buffer);
    *buffer = (struct ggml_backend_buffer){calls, size, type, NULL, context};
    return buffer;
}

TW_EXPORT void ggml_backend_buffer_free(ggml_backend_buffer_t buffer) {
    buffer->calls.free_buffer(buffer);
    free(buffer);
}

TW_EXPORT void *ggml_backend_buffer_get_base(ggml_backend_buffer_t buffer) {
    return buffer->calls.get_base(buffer);
}

TW_EXPORT enum ggml_status ggml_backend_buffer_init_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor) {
    return buffer->calls.init_tensor(buffer, tensor);
}

TW_EXPORT void ggml_backend_buffer_clear(ggml_backend_buffer_t buffer, uint8_t value) {
    if (!breaks("clear")) {
        buffer->calls.clear(buffer, value);
    }
}

// A wrapper may make other calls first.
TW_EXPORT void ggml_backend_buffer_reset(ggml_backend_buffer_t buffer) {
    buffer->calls.get_base(buffer);
    buffer->calls.reset(buffer);
}

TW_EXPORT size_t future_unknown_calls(ggml_backend_buffer_t buffer) {
    size_t count = buffer->calls.inserted_first != NULL;
    for (size_t i = 0; i < TW_COUNT(buffer->calls.inserted_later); i++) {
        count += buffer->calls.inserted_later[i] != NULL;
    }
    return count;
}

TW_EXPORT void ggml_backend_tensor_memset(struct ggml_tensor *tensor, uint8_t value, size_t offset, size_t size) {
    tensor->buffer->calls.memset_tensor(tensor->buffer, tensor, value, offset, size);
}

TW_EXPORT void ggml_backend_tensor_set(struct ggml_tensor *tensor, const void *data, size_t offset, size_t size) {
    tensor->buffer->calls.set_tensor_n(tensor->buffer, &tensor, &data, &offset, &size, 1);
}

TW_EXPORT void ggml_backend_tensor_get(const struct ggml_tensor *tensor, void *data, size_t offset, size_t size) {
    tensor->buffer->calls.get_tensor_n(tensor->buffer, &tensor, &data, &offset, &size, 1);
}

TW_EXPORT void ggml_backend_tensor_copy(const struct ggml_tensor *from, struct ggml_tensor *to) {
    to->buffer->calls.cpy_tensor_n(to->buffer, &from, &to, 1);
}

TW_EXPORT void ggml_backend_tensor_set_n(struct ggml_tensor *const *tensors, const void *data, const size_t *offsets,
                                         const size_t *sizes, const size_t *data_offsets, size_t count) {
    for (size_t i = 0; i < count; i++) {
        ggml_backend_tensor_set(tensors[i], (const char *)data + data_offsets[i], offsets[i], sizes[i]);
    }
}

TW_EXPORT void ggml_backend_tensor_get_n(const struct ggml_tensor *const *tensors, void *data, const size_t *offsets,
                                         const size_t *sizes, const size_t *data_offsets, size_t count) {
    for (size_t i = 0; i < count; i++) {
        ggml_backend_tensor_get(tensors[i], (char *)data + data_offsets[i], offsets[i], sizes[i]);
    }
}

TW_EXPORT void ggml_backend_tensor_copy_n(const struct ggml_tensor *const *from, struct ggml_tensor *const *to,
                                          size_t count) {
    for (size_t i = 0; i < count; i++) {
        ggml_backend_tensor_copy(from[i], to[i]);
    }
}

TW_EXPORT void ggml_backend_tensor_set_2d(struct ggml_tensor *tensor, const void *data, size_t offset, size_t size,
                                          size_t n_copies, size_t stride_tensor, size_t stride_data) {
    for (size_t i = 0; i < n_copies; i++) {
        ggml_backend_tensor_set(tensor, (const char *)data + i * stride_data, offset + i * stride_tensor, size);
    }
}

TW_EXPORT void ggml_backend_tensor_get_2d(const struct ggml_tensor *tensor, void *data, size_t offset, size_t size,
                                          size_t n_copies, size_t stride_tensor, size_t stride_data) {
    for (size_t i = 0; i < n_copies; i++) {
        ggml_backend_tensor_get(tensor, (char *)data + i * stride_data, offset + i * stride_tensor, size);
    }
}

TW_EXPORT struct ggml_tensor *ggml_rms_norm(struct ggml_context *ctx, struct ggml_tensor *a, float eps) {
    struct ggml_tensor *result = ggml_rms_norm_inplace(ctx, a, 0);
    memcpy(&result->op_params[breaks("rms_norm")], &eps, sizeof eps);
    return result;
}
