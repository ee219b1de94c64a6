// One device of a worker, as the objects that ggml sees and the state behind them. Lasts as long as the process.
#pragma once

#include "backends/ggml/bridge/dialect.h"
#include "backends/ggml/bridge/objects.h"
#include "client/cluster/commands.h"
#include "client/plugin/abilities.h"
#include "client/plugin/programs.h"
#include "client/plugin/read_ahead.h"
#include "core/map.h"

typedef struct tw_remote {
    tw_ggml_object device;
    tw_ggml_object buffer_type;
    tw_cluster_device *row; // of the cluster's device table
    tw_read_ahead *read_ahead;
    char name[16];                           // "RPC3"
    char buffer_type_name[TW_MAX_HOST + 24]; // "RPC0[host:port]"
    _Atomic bool is_ready;

    // A signal handler reads these, so they have no lock.
    _Atomic uint64_t free_bytes; // as last heard, and counted on from there
    _Atomic uint64_t total_bytes;
    _Atomic uint64_t held_bytes; // in our buffers

    // Guards what follows. It may be held while submitting requests, and no I/O thread ever takes it.
    pthread_mutex_t lock;
    uint64_t handles_in_use[TW_MAX_BUFFERS / 64];
    tw_map op_map; // This and the next belong to op_map.c.
    bool has_been_advised;
    tw_abilities *abilities;
    tw_programs *programs;
} tw_remote;

// A buffer's context.
typedef struct {
    tw_remote *remote;
    uint32_t handle;
    uint64_t size;
} tw_remote_buffer;

static inline ggml_backend_dev_t tw_device_of(tw_remote *remote) {
    return (ggml_backend_dev_t)&remote->device;
}

// ggml wants addresses, so a tensor's is this plus its offset. Nothing is ever read there.
#define TW_FAKE_BASE ((uintptr_t)1 << 40)

// `number` counts across all workers. NULL when memory runs out.
TW_MUST_CHECK tw_remote *tw_remote_new(tw_cluster_device *row, size_t number, ggml_backend_reg_t registry);

// Waits for the device to have started, which all workers do side by side. Ends the process if it cannot.
const tw_remote_info *tw_remote_info_of(tw_remote *remote);

// backend.c
ggml_backend_t tw_backend_new(ggml_backend_dev_t device, const char *parameters);
bool tw_backend_is_ours(ggml_backend_t backend);
ggml_backend_event_t tw_event_new(ggml_backend_dev_t device);
void tw_event_free(ggml_backend_dev_t device, ggml_backend_event_t event);
void tw_event_synchronize(ggml_backend_dev_t device, ggml_backend_event_t event);
