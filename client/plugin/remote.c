#include "client/plugin/remote.h"

#include <string.h>

#include "client/plugin/buffer.h"
#include "client/plugin/fatal.h"
#include "client/plugin/process.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"

static void warn_about_unchecked_releases(const tw_cluster_device *row) {
    const tw_ggml_identity ours = tw_ggml_identify();
    const char *theirs = tw_cluster_info(row)->ggml;
    if (tw_cluster_index(row) == 0 && *theirs && strcmp(ours.text, theirs) != 0 &&
        (tw_ggml_is_unchecked(ours.text) || tw_ggml_is_unchecked(theirs))) {
        tw_log(TW_LOG_WARN,
               "worker %s has ggml %s and this program %s. Tensorwire knows what changed only up to %s, so use one "
               "llama.cpp on both sides, or upgrade Tensorwire",
               tw_cluster_address(row), theirs, ours.text, TW_GGML_NEWEST_KNOWN);
    }
}

const tw_remote_info *tw_remote_info_of(tw_remote *remote) {
    tw_cluster_device *row = remote->row;
    tw_error error;
    if (!remote->is_ready) {
        tw_stop_if_forked();
        if (!tw_cluster_await_start(row, &error)) {
            tw_stop_for_lost_worker(&error);
        }
        if (!atomic_exchange(&remote->is_ready, true)) {
            warn_about_unchecked_releases(row);
        }
    }
    return tw_cluster_info(row);
}

static const char *get_name(ggml_backend_dev_t device) {
    return ((tw_remote *)device)->name;
}

static const char *get_description(ggml_backend_dev_t device) {
    return tw_cluster_address(((tw_remote *)device)->row);
}

// A lost worker keeps its last figures. With none, llama.cpp would quietly run the model without it, and it also asks
// on its way out, when the loss no longer matters.
static void refresh_memory(tw_remote *remote) {
    const tw_remote_info *info = tw_remote_info_of(remote);
    tw_answer answer;
    tw_error error;
    const bool answered =
        tw_cluster_ask(remote->row, &TW_COMMAND(MEMORY, memory, &(Tw__Nothing)TW__NOTHING__INIT), &answer, &error);
    if (answered || !remote->total_bytes) {
        remote->free_bytes = answered ? answer.free_bytes : info->free_bytes;
        remote->total_bytes = answered ? answer.total_bytes : info->total_bytes;
    }
}

// llama.cpp's handler for Ctrl-C prints every device's memory, and gets the last figures. A thread that merely
// blocks the signal looks the same, so the worker is asked at least once.
static void get_memory(ggml_backend_dev_t device, size_t *free_bytes, size_t *total_bytes) {
    tw_remote *remote = (tw_remote *)device;
    if (!remote->total_bytes || !tw_is_in_signal_handler()) {
        tw_stop_if_forked();
        refresh_memory(remote);
    }
    *free_bytes = remote->free_bytes;
    *total_bytes = remote->total_bytes;
}

// Even a worker's CPU, since llama.cpp gives layers only to GPUs.
static enum ggml_backend_dev_type get_type(ggml_backend_dev_t device) {
    (void)device;
    return GGML_BACKEND_DEVICE_TYPE_GPU;
}

static void get_props(ggml_backend_dev_t device, struct ggml_backend_dev_props *props) {
    props->name = get_name(device);
    props->description = get_description(device);
    props->type = get_type(device);
    get_memory(device, &props->memory_free, &props->memory_total);
    tw_ggml_set_capabilities(props);
}

static ggml_backend_buffer_type_t get_buffer_type(ggml_backend_dev_t device) {
    return (ggml_backend_buffer_type_t) & ((tw_remote *)device)->buffer_type;
}

static bool supports_op(ggml_backend_dev_t device, const struct ggml_tensor *node) {
    return tw_remote_supports((tw_remote *)device, node);
}

static bool supports_buffer_type(ggml_backend_dev_t device, ggml_backend_buffer_type_t type) {
    return type == get_buffer_type(device);
}

tw_remote *tw_remote_new(tw_cluster_device *row, size_t number, ggml_backend_reg_t registry) {
    tw_remote *remote = tw_new(tw_remote);
    if (!remote) {
        return NULL;
    }
    if (!(remote->abilities = tw_abilities_new()) || !(remote->programs = tw_programs_new()) ||
        !(remote->read_ahead = tw_read_ahead_new(row))) {
        free(remote->abilities);
        free(remote->programs);
        free(remote);
        return NULL;
    }
    remote->row = row;
    pthread_mutex_init(&remote->lock, NULL);
    tw_format(remote->name, sizeof remote->name, "RPC%zu", number);
    tw_format(remote->buffer_type_name, sizeof remote->buffer_type_name, "RPC%u[%s]", tw_cluster_index(row),
              tw_cluster_address(row));
    static const tw_ggml_device_calls calls = {
        .get_name = get_name,
        .get_description = get_description,
        .get_memory = get_memory,
        .get_type = get_type,
        .get_props = get_props,
        .init_backend = tw_backend_new,
        .get_buffer_type = get_buffer_type,
        .supports_op = supports_op,
        .supports_buft = supports_buffer_type,
        .event_new = tw_event_new,
        .event_free = tw_event_free,
        .event_synchronize = tw_event_synchronize,
    };
    tw_ggml_make_device(&remote->device, &calls, registry);
    tw_buffer_type_init(remote);
    return remote;
}
