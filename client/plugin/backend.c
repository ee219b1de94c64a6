// ggml's streams and events. All backends of a device share its one ordered stream, and a copy between devices has its
// place in both, so order needs no waiting. Synchronizing waits only for reads into the program's memory.
#include "client/plugin/buffer.h"
#include "core/log.h"
#include "core/memory.h"

typedef struct {
    struct ggml_backend backend;
    tw_remote *remote;
    tw_reader *reader;
    _Atomic uint64_t last_read; // a ticket
} stream_handle;

typedef struct {
    struct ggml_backend_event event;
    tw_reader *_Atomic reader;
    _Atomic uint64_t last_read;
} event_handle;

static ggml_guid guid = {0x7e, 0x45, 0x0b, 0x91, 0x3c, 0xd2, 0x4f, 0x6a,
                         0xa8, 0x17, 0x5d, 0xe0, 0x29, 0xb4, 0xc3, 0x68};

static stream_handle *handle_of(ggml_backend_t backend) {
    return backend->context;
}

static const char *get_name(ggml_backend_t backend) {
    return handle_of(backend)->remote->buffer_type_name;
}

static void synchronize(ggml_backend_t backend) {
    tw_await_read(handle_of(backend)->remote, handle_of(backend)->reader, handle_of(backend)->last_read);
}

static void free_backend(ggml_backend_t backend) {
    tw_reader_close(handle_of(backend)->remote->stream, handle_of(backend)->reader);
    free(handle_of(backend));
}

static void set_tensor(ggml_backend_t backend, struct ggml_tensor *tensor, const void *data, size_t offset,
                       size_t size) {
    (void)backend;
    if (tw_buffer_of(tensor)) {
        tw_write_tensor(tensor, data, offset, size);
    } else {
        tw_ggml.backend_tensor_set(tensor, data, offset, size);
    }
}

static void get_tensor(ggml_backend_t backend, const struct ggml_tensor *tensor, void *data, size_t offset,
                       size_t size) {
    ggml_backend_buffer_t buffer = tw_buffer_of(tensor);
    if (size && buffer && tw_remote_of(buffer) == handle_of(backend)->remote) {
        handle_of(backend)->last_read = tw_read_tensor(handle_of(backend)->reader, tensor, data, offset, size);
    } else {
        tw_ggml.backend_tensor_get(tensor, data, offset, size);
    }
}

static bool copy_tensor(ggml_backend_t from_backend, ggml_backend_t to_backend, const struct ggml_tensor *from,
                        struct ggml_tensor *to) {
    (void)from_backend;
    (void)to_backend;
    return tw_copy_tensor(from, to);
}

static enum ggml_status compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    tw_remote *remote = handle_of(backend)->remote;
    tw_link *link = remote->stream->link;
    tw_error error;
    pthread_mutex_lock(&remote->lock);
    const bool queued = tw_programs_run(remote, graph, &error);
    pthread_mutex_unlock(&remote->lock);
    if (!queued) {
        tw_log(TW_LOG_ERROR, "worker %s: %s", link->address.text, error.message);
    }
    return queued && tw_link_check(link, &error) ? GGML_STATUS_SUCCESS : GGML_STATUS_FAILED;
}

static void record_event(ggml_backend_t backend, ggml_backend_event_t event) {
    event_handle *mark = event->context;
    mark->reader = handle_of(backend)->reader;
    mark->last_read = handle_of(backend)->last_read;
}

static void wait_for_event(ggml_backend_t backend, ggml_backend_event_t event) {
    (void)backend;
    // Another kind of device knows nothing of our order.
    if (event->device->event_new != tw_event_new) {
        event->device->event_synchronize(event->device, event);
    }
}

ggml_backend_t tw_backend_new(ggml_backend_dev_t device, const char *parameters) {
    (void)parameters;
    stream_handle *handle = tw_new(stream_handle);
    tw_remote *remote = device->context;
    if (!handle || !(handle->reader = tw_reader_open(remote->stream))) {
        free(handle);
        return NULL;
    }
    handle->remote = remote;
    handle->backend = (struct ggml_backend){
        .guid = &guid,
        .get_name = get_name,
        .free = free_backend,
        .set_tensor_async = set_tensor,
        .get_tensor_async = get_tensor,
        .cpy_tensor_async = copy_tensor,
        .synchronize = synchronize,
        .graph_compute = compute,
        .event_record = record_event,
        .event_wait = wait_for_event,
        .device = device,
        .context = handle,
    };
    return &handle->backend;
}

bool tw_backend_is_ours(ggml_backend_t backend) {
    return backend && backend->guid == &guid;
}

ggml_backend_event_t tw_event_new(ggml_backend_dev_t device) {
    event_handle *handle = tw_new(event_handle);
    if (handle) {
        handle->event = (struct ggml_backend_event){device, handle};
    }
    return handle ? &handle->event : NULL;
}

void tw_event_free(ggml_backend_dev_t device, ggml_backend_event_t event) {
    (void)device;
    free(event->context);
}

void tw_event_synchronize(ggml_backend_dev_t device, ggml_backend_event_t event) {
    const event_handle *mark = event->context;
    tw_await_read(device->context, mark->reader, mark->last_read);
}
