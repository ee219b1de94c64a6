#include "client/plugin/buffer.h"

#include <string.h>

#include "client/plugin/fatal.h"
#include "client/plugin/transfers.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"

static const tw_ggml_buffer_calls BUFFER_CALLS;

tw_remote_buffer *tw_own_buffer(ggml_backend_buffer_t buffer) {
    return tw_ggml_buffer_context(buffer, &BUFFER_CALLS);
}

ggml_backend_buffer_t tw_buffer_of(const struct ggml_tensor *tensor) {
    ggml_backend_buffer_t buffer = tensor->view_src ? tensor->view_src->buffer : tensor->buffer;
    return buffer && tw_own_buffer(buffer) ? buffer : NULL;
}

bool tw_is_placed_on(tw_remote *remote, const struct ggml_tensor *tensor) {
    return tensor->buffer && (void *)tw_ggml.backend_buffer_get_type(tensor->buffer) == &remote->buffer_type;
}

static tw_usage usage_of(ggml_backend_buffer_t buffer) {
    const enum ggml_backend_buffer_usage usage = tw_ggml.backend_buffer_get_usage(buffer);
    return usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS   ? TW_USAGE_WEIGHTS
           : usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE ? TW_USAGE_COMPUTE
                                                        : TW_USAGE_ANY;
}

void tw_describe_place(tw_tensor *tensor, const struct ggml_tensor *from, ggml_backend_buffer_t buffer) {
    tensor->buffer = tw_own_buffer(buffer)->handle;
    tensor->offset = (uintptr_t)from->data - TW_FAKE_BASE;
    tensor->usage = usage_of(buffer);
}

void tw_place_forgotten_views(struct ggml_context *context) {
    for (struct ggml_tensor *tensor = tw_ggml.get_first_tensor(context); tensor;
         tensor = tw_ggml.get_next_tensor(context, tensor)) {
        if (tensor->view_src && !tensor->buffer && tw_buffer_of(tensor)) {
            tw_ggml.backend_view_init(tensor);
        }
    }
}

// ---- Transfers. A tensor leads to its buffer, so these have no use for the one that they are given.

static void fill_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, uint8_t value, size_t offset,
                        size_t size) {
    (void)buffer;
    tw_fill_tensor(tensor, value, offset, size);
}

static void set_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data, size_t offset,
                       size_t size) {
    (void)buffer;
    tw_write_tensor(tensor, data, offset, size);
}

static void get_tensor(ggml_backend_buffer_t buffer, const struct ggml_tensor *tensor, void *data, size_t offset,
                       size_t size) {
    (void)buffer;
    tw_read_tensor(tensor, data, offset, size);
}

static bool copy_tensor(ggml_backend_buffer_t buffer, const struct ggml_tensor *from, struct ggml_tensor *to) {
    (void)buffer;
    return tw_copy_tensor(from, to);
}

// Splitting by tensor cuts a slice out of each row of a weight; the slices follow each other on the device.
static void set_rows(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data, size_t offset,
                     size_t size, size_t rows, size_t tensor_stride, size_t data_stride) {
    (void)buffer;
    const size_t rows_per_write = tensor_stride == size ? rows : 1;
    for (size_t row = 0; row < rows; row += rows_per_write) {
        tw_write_rows(tensor, (const char *)data + row * data_stride, offset + row * tensor_stride, size,
                      rows_per_write, data_stride);
    }
}

static void get_rows(ggml_backend_buffer_t buffer, const struct ggml_tensor *tensor, void *data, size_t offset,
                     size_t size, size_t rows, size_t tensor_stride, size_t data_stride) {
    (void)buffer;
    tw_read_rows(tensor, data, offset, size, rows, tensor_stride, data_stride);
}

static void set_batch(ggml_backend_buffer_t buffer, struct ggml_tensor *const *tensors, const void *const *data,
                      const size_t *offsets, const size_t *sizes, size_t count) {
    (void)buffer;
    for (size_t i = 0; i < count; i++) {
        tw_write_tensor(tensors[i], data[i], offsets[i], sizes[i]);
    }
}

static void get_batch(ggml_backend_buffer_t buffer, const struct ggml_tensor *const *tensors, void *const *data,
                      const size_t *offsets, const size_t *sizes, size_t count) {
    (void)buffer;
    tw_read_batch(&(tw_reads){tensors, data, offsets, sizes, count});
}

// ggml wants all of the copies or none. One that fails after that has failed its session.
static bool copy_batch(ggml_backend_buffer_t buffer, const struct ggml_tensor *const *from,
                       struct ggml_tensor *const *to, size_t count) {
    (void)buffer;
    bool are_remote = true;
    for (size_t i = 0; i < count; i++) {
        are_remote &= tw_buffer_of(from[i]) != NULL;
    }
    bool copied = are_remote;
    for (size_t i = 0; copied && i < count; i++) {
        copied = from[i] == to[i] || tw_copy_tensor(from[i], to[i]);
    }
    return copied;
}

// ---- Buffers

static void *get_base(ggml_backend_buffer_t buffer) {
    (void)buffer;
    return (void *)TW_FAKE_BASE;
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value) {
    const tw_remote_buffer *own = tw_own_buffer(buffer);
    Tw__Clear command = TW__CLEAR__INIT;
    command.buffer = own->handle;
    command.value = value;
    tw_stop_if_forked();
    tw_cluster_command(own->remote->row, &TW_COMMAND(CLEAR, clear, &command));
    tw_read_ahead_drop(own->remote->read_ahead);
}

// ggml's graph allocator calls this before it places a new graph's tensors.
static void reset(ggml_backend_buffer_t buffer) {
    if (usage_of(buffer) == TW_USAGE_COMPUTE) {
        tw_stop_if_forked();
        tw_cluster_reset_buffer(tw_own_buffer(buffer)->remote->row, tw_own_buffer(buffer)->handle);
    }
}

// 0 if all are in use.
static uint32_t take_handle(tw_remote *remote) {
    uint32_t handle = 0;
    pthread_mutex_lock(&remote->lock);
    for (uint32_t word = 0; word < TW_COUNT(remote->handles_in_use) && !handle; word++) {
        if (~remote->handles_in_use[word]) {
            const uint32_t bit = (uint32_t)__builtin_ctzll(~remote->handles_in_use[word]);
            remote->handles_in_use[word] |= UINT64_C(1) << bit;
            handle = 64 * word + bit + 1;
        }
    }
    pthread_mutex_unlock(&remote->lock);
    return handle;
}

static void return_handle(tw_remote *remote, uint32_t handle, bool allocated) {
    pthread_mutex_lock(&remote->lock);
    if (allocated) {
        Tw__Release release = TW__RELEASE__INIT;
        release.buffer = handle;
        tw_cluster_command(remote->row, &TW_COMMAND(RELEASE, release, &release));
        tw_programs_drop_users_of(remote->programs, handle);
    }
    remote->handles_in_use[(handle - 1) / 64] &= ~(UINT64_C(1) << (handle - 1) % 64);
    pthread_mutex_unlock(&remote->lock);
}

static void free_buffer(ggml_backend_buffer_t buffer) {
    tw_remote_buffer *own = tw_own_buffer(buffer);
    tw_remote *remote = own->remote;
    if (!tw_is_forked_child()) {
        tw_read_ahead_drop(remote->read_ahead);
        return_handle(remote, own->handle, true);
    }
    remote->held_bytes -= own->size;
    remote->free_bytes = TW_MIN(remote->free_bytes + own->size, remote->total_bytes);
    free(own);
}

static const tw_ggml_buffer_calls BUFFER_CALLS = {
    .free_buffer = free_buffer,
    .get_base = get_base,
    .memset_tensor = fill_tensor,
    .clear = clear,
    .reset = reset,
    .set_tensor = set_tensor,
    .get_tensor = get_tensor,
    .cpy_tensor = copy_tensor,
    .set_tensor_2d = set_rows,
    .get_tensor_2d = get_rows,
    .set_tensor_n = set_batch,
    .get_tensor_n = get_batch,
    .cpy_tensor_n = copy_batch,
};

// ---- The buffer type

static tw_remote *remote_of(ggml_backend_buffer_type_t type) {
    return (tw_remote *)((char *)type - offsetof(tw_remote, buffer_type));
}

static bool allocate_on_worker(tw_remote_buffer *own, tw_remote *remote, size_t size, tw_error *error) {
    own->remote = remote;
    own->size = size;
    const char *worker = tw_cluster_address(remote->row);
    if (!(own->handle = take_handle(remote))) {
        return tw_fail(error, TW_EXHAUSTED, "worker %s: a device holds at most %d buffers", worker, TW_MAX_BUFFERS);
    }
    Tw__Allocate allocate = TW__ALLOCATE__INIT;
    allocate.buffer = own->handle;
    allocate.size = size;
    tw_answer answer;
    const bool allocated =
        tw_cluster_ask(remote->row, &TW_COMMAND(ALLOCATE, allocate, &allocate), &answer, error) &&
        (!answer.refusal[0] || tw_fail(error, TW_EXHAUSTED, "worker %s: %s", worker, answer.refusal));
    if (!allocated) {
        return_handle(remote, own->handle, false);
        return false;
    }
    remote->held_bytes += size;
    remote->free_bytes -= TW_MIN(remote->free_bytes, size);
    return true;
}

static ggml_backend_buffer_t allocate_buffer(ggml_backend_buffer_type_t type, size_t size) {
    tw_stop_if_forked();
    tw_remote_buffer *own = tw_new(tw_remote_buffer);
    tw_error error;
    if ((own || tw_fail_memory(&error)) && allocate_on_worker(own, remote_of(type), size, &error)) {
        return tw_ggml_make_buffer(type, &BUFFER_CALLS, own, size);
    }
    tw_log(TW_LOG_ERROR, "%s", error.message);
    free(own);
    return NULL;
}

static const char *get_name(ggml_backend_buffer_type_t type) {
    return remote_of(type)->buffer_type_name;
}

static size_t get_alignment(ggml_backend_buffer_type_t type) {
    return tw_remote_info_of(remote_of(type))->alignment;
}

static size_t get_max_size(ggml_backend_buffer_type_t type) {
    return tw_remote_info_of(remote_of(type))->max_buffer;
}

static size_t get_alloc_size(ggml_backend_buffer_type_t type, const struct ggml_tensor *tensor) {
    return tw_ggml.nbytes(tensor) + tw_remote_slack(remote_of(type), tensor);
}

void tw_buffer_type_init(tw_remote *remote) {
    static const tw_ggml_buffer_type_calls calls = {
        .get_name = get_name,
        .alloc_buffer = allocate_buffer,
        .get_alignment = get_alignment,
        .get_max_size = get_max_size,
        .get_alloc_size = get_alloc_size,
    };
    tw_ggml_make_buffer_type(&remote->buffer_type, &calls, tw_device_of(remote));
}
