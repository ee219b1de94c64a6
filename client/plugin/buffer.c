#include "client/plugin/buffer.h"

#include <string.h>

#include "client/link/copy.h"
#include "client/plugin/fatal.h"
#include "core/log.h"
#include "core/memory.h"
#include "proto/convert.h"

static void free_buffer(ggml_backend_buffer_t buffer);

ggml_backend_buffer_t tw_buffer_of(const struct ggml_tensor *tensor) {
    ggml_backend_buffer_t buffer = tensor->view_src ? tensor->view_src->buffer : tensor->buffer;
    return buffer && buffer->calls.free_buffer == free_buffer ? buffer : NULL;
}

void tw_describe_place(tw_tensor *tensor, const struct ggml_tensor *from, ggml_backend_buffer_t buffer) {
    tensor->buffer = ((tw_remote_buffer *)buffer->context)->handle;
    tensor->offset = (uintptr_t)from->data - TW_FAKE_BASE;
    tensor->usage = buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS   ? TW_USAGE_WEIGHTS
                    : buffer->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE ? TW_USAGE_COMPUTE
                                                                         : TW_USAGE_ANY;
}

// ---- Transfers

// Bytes of a view are named as bytes of the tensor that it views, which is the one that the device has initialised.
// Returns the stream; or NULL, with the link failed.
static tw_stream *locate(tw_region *region, const struct ggml_tensor *tensor, size_t offset, size_t size) {
    ggml_backend_buffer_t buffer = tw_buffer_of(tensor);
    tw_remote *remote = tw_remote_of(buffer);
    const struct ggml_tensor *viewed = tensor->view_src;
    if (viewed && tw_range_fits(tensor->view_offs + offset, size, tw_ggml.nbytes(viewed))) {
        offset += tensor->view_offs;
        tensor = viewed;
    }
    tw_tensor_init(&region->tensor);
    tw_describe_place(&region->tensor, tensor, buffer);
    region->start = offset;
    region->size = size;
    tw_error error;
    pthread_mutex_lock(&remote->lock);
    const bool described = tw_describe_shape(remote, &region->tensor, tensor, &error);
    pthread_mutex_unlock(&remote->lock);
    if (!described) {
        tw_link_fail(remote->stream->link, &error);
    }
    return described ? remote->stream : NULL;
}

static void write_rows(const struct ggml_tensor *tensor, const void *data, size_t offset, size_t row_size, size_t rows,
                       size_t data_stride) {
    tw_region region;
    tw_stream *stream = row_size ? locate(&region, tensor, offset, rows * row_size) : NULL;
    if (stream) {
        const bool contiguous = rows == 1 || data_stride == row_size;
        tw_stream_write(stream, &region, data, contiguous ? 1 : rows, contiguous ? 0 : data_stride);
    }
}

void tw_write_tensor(const struct ggml_tensor *tensor, const void *data, size_t offset, size_t size) {
    write_rows(tensor, data, offset, size, 1, 0);
}

uint64_t tw_read_tensor(tw_reader *reader, const struct ggml_tensor *tensor, void *data, size_t offset, size_t size) {
    tw_region region;
    tw_stream *stream = locate(&region, tensor, offset, size);
    return stream ? tw_stream_read(stream, reader, &region, data) : TW_LOST_READ;
}

void tw_await_read(tw_remote *remote, tw_reader *reader, uint64_t ticket) {
    tw_error error;
    if (!tw_stream_await_read(remote->stream, reader, ticket, &error)) {
        tw_stop_for_lost_worker(&error);
    }
}

bool tw_copy_tensor(const struct ggml_tensor *from, const struct ggml_tensor *to) {
    const size_t size = tw_ggml.nbytes(from);
    if (size == 0 || !tw_buffer_of(from) || !tw_buffer_of(to)) {
        return size == 0;
    }
    tw_region source;
    tw_region target;
    tw_stream *from_stream = locate(&source, from, 0, size);
    tw_stream *to_stream = locate(&target, to, 0, size);
    if (from_stream && to_stream) {
        tw_copy(from_stream, &source, to_stream, &target);
    }
    return from_stream && to_stream;
}

// ---- Buffers

static void *get_base(ggml_backend_buffer_t buffer) {
    (void)buffer;
    return (void *)TW_FAKE_BASE;
}

static void fill_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, uint8_t value, size_t offset,
                        size_t size) {
    (void)buffer;
    tw_region region;
    tw_stream *stream = locate(&region, tensor, offset, size);
    if (stream) {
        tw_region_message storage;
        Tw__Fill fill = TW__FILL__INIT;
        fill.region = tw_region_to_message(&storage, &region);
        fill.value = value;
        tw_stream_command(stream, &TW_COMMAND(FILL, fill, &fill), NULL, 0);
    }
}

static void set_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data, size_t offset,
                       size_t size) {
    (void)buffer;
    tw_write_tensor(tensor, data, offset, size);
}

static void get_tensor(ggml_backend_buffer_t buffer, const struct ggml_tensor *tensor, void *data, size_t offset,
                       size_t size) {
    tw_await_read(tw_remote_of(buffer), NULL, tw_read_tensor(NULL, tensor, data, offset, size));
}

// Splitting by tensor cuts a slice out of each row of a weight; the slices are one run on the device.
static void set_rows(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data, size_t offset,
                     size_t size, size_t rows, size_t tensor_stride, size_t data_stride) {
    (void)buffer;
    const size_t rows_per_write = tensor_stride == size ? rows : 1;
    for (size_t row = 0; row < rows; row += rows_per_write) {
        write_rows(tensor, (const char *)data + row * data_stride, offset + row * tensor_stride, size, rows_per_write,
                   data_stride);
    }
}

static void get_rows(ggml_backend_buffer_t buffer, const struct ggml_tensor *tensor, void *data, size_t offset,
                     size_t size, size_t rows, size_t tensor_stride, size_t data_stride) {
    uint64_t ticket = 0;
    for (size_t row = 0; row < rows; row++) {
        ticket = tw_read_tensor(NULL, tensor, (char *)data + row * data_stride, offset + row * tensor_stride, size);
    }
    tw_await_read(tw_remote_of(buffer), NULL, ticket);
}

static bool copy_tensor(ggml_backend_buffer_t buffer, const struct ggml_tensor *from, struct ggml_tensor *to) {
    (void)buffer;
    return tw_copy_tensor(from, to);
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value) {
    Tw__Clear command = TW__CLEAR__INIT;
    command.buffer = ((tw_remote_buffer *)buffer->context)->handle;
    command.value = value;
    tw_stream_command(tw_remote_of(buffer)->stream, &TW_COMMAND(CLEAR, clear, &command), NULL, 0);
}

// ggml's graph allocator calls this before it places a new graph's tensors.
static void reset(ggml_backend_buffer_t buffer) {
    if (buffer->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE) {
        tw_stream_reset_buffer(tw_remote_of(buffer)->stream, ((tw_remote_buffer *)buffer->context)->handle);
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
        tw_stream_command(remote->stream, &TW_COMMAND(RELEASE, release, &release), NULL, 0);
        tw_programs_drop_users_of(&remote->programs, handle);
    }
    remote->handles_in_use[(handle - 1) / 64] &= ~(UINT64_C(1) << (handle - 1) % 64);
    pthread_mutex_unlock(&remote->lock);
}

static void free_buffer(ggml_backend_buffer_t buffer) {
    tw_remote_buffer *own = buffer->context;
    return_handle(own->remote, own->handle, true);
    free(own);
}

// ---- The buffer type

static bool allocate_on_worker(tw_remote_buffer *own, tw_remote *remote, size_t size, tw_error *error) {
    own->remote = remote;
    const char *worker = remote->stream->link->address.text;
    if (!(own->handle = take_handle(remote))) {
        return tw_fail(error, TW_EXHAUSTED, "worker %s: a device holds at most %d buffers", worker, TW_MAX_BUFFERS);
    }
    Tw__Allocate allocate = TW__ALLOCATE__INIT;
    allocate.buffer = own->handle;
    allocate.size = size;
    tw_answer answer;
    const bool allocated =
        tw_stream_ask(remote->stream, &TW_COMMAND(ALLOCATE, allocate, &allocate), &answer, error) &&
        (!answer.refusal[0] || tw_fail(error, TW_EXHAUSTED, "worker %s: %s", worker, answer.refusal));
    if (!allocated) {
        return_handle(remote, own->handle, false);
    }
    return allocated;
}

static ggml_backend_buffer_t allocate_buffer(ggml_backend_buffer_type_t type, size_t size) {
    static const tw_ggml_buffer_calls calls = {
        .free_buffer = free_buffer,
        .get_base = get_base,
        .memset_tensor = fill_tensor,
        .set_tensor = set_tensor,
        .get_tensor = get_tensor,
        .set_tensor_2d = set_rows,
        .get_tensor_2d = get_rows,
        .cpy_tensor = copy_tensor,
        .clear = clear,
        .reset = reset,
    };
    tw_remote_buffer *own = tw_new(tw_remote_buffer);
    tw_error error;
    if ((own || tw_fail_memory(&error)) && allocate_on_worker(own, type->context, size, &error)) {
        return tw_ggml.backend_buffer_init(type, calls, own, size);
    }
    tw_log(TW_LOG_ERROR, "%s", error.message);
    free(own);
    return NULL;
}

static const char *get_name(ggml_backend_buffer_type_t type) {
    return ((tw_remote *)type->context)->buffer_type_name;
}

static size_t get_alignment(ggml_backend_buffer_type_t type) {
    return tw_remote_info_of(type->context)->alignment;
}

static size_t get_max_size(ggml_backend_buffer_type_t type) {
    return tw_remote_info_of(type->context)->max_buffer;
}

static size_t get_alloc_size(ggml_backend_buffer_type_t type, const struct ggml_tensor *tensor) {
    return tw_ggml.nbytes(tensor) + tw_remote_slack(type->context, tensor);
}

void tw_buffer_type_init(tw_remote *remote) {
    remote->buffer_type = (struct ggml_backend_buffer_type){
        .get_name = get_name,
        .alloc_buffer = allocate_buffer,
        .get_alignment = get_alignment,
        .get_max_size = get_max_size,
        .get_alloc_size = get_alloc_size,
        .device = &remote->device,
        .context = remote,
    };
}
