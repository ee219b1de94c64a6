#include "client/cluster/cluster.h"

#include <inttypes.h>
#include <string.h>

#include "client/devices/routes.h"
#include "client/recovery/recovery.h"
#include "client/session/trace.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"

struct tw_cluster_device {
    tw_cluster *cluster;
    uint32_t number;
};

struct tw_cluster {
    const tw_settings *settings;
    tw_platform platform;
    char ggml[64];

    tw_mutex submit_lock;
    tw_device_table *devices;
    tw_route_table *routes;
    tw_recovery *recovery; // NULL if it is off
    tw_cluster_device handles[TW_MAX_REMOTE_DEVICES];
};

// Whoever holds the submit lock must never wait for a worker.
static void begin_submitting(tw_cluster *self) {
    tw_lock(&self->submit_lock);
    if (self->recovery) {
        tw_recovery_await_turn(self->recovery);
    }
}

// ---- What sessions report. Only a resumable session makes the first three reports, so recovery is on then.

static void on_disconnect(void *context, tw_session *session, const tw_error *cause, int64_t silence) {
    tw_recovery_on_disconnect(((tw_cluster *)context)->recovery, session, cause, silence);
}

static void on_resume(void *context, tw_session *session) {
    tw_recovery_on_resume(((tw_cluster *)context)->recovery, session);
}

static bool on_loss(void *context, tw_session *session) {
    return tw_recovery_on_loss(((tw_cluster *)context)->recovery, session);
}

static void on_failure(void *context, tw_session *session, const tw_error *failure) {
    tw_route_table_on_failure(((tw_cluster *)context)->routes, session, failure);
}

static bool on_route_state(void *context, tw_session *session, const Tw__RouteState *state) {
    return tw_route_table_on_route_state(((tw_cluster *)context)->routes, session, state);
}

static bool on_delivery(void *context, tw_session *session, const Tw__Envelope *delivery, const uint8_t *payload,
                        size_t payload_size) {
    return tw_route_table_on_delivery(((tw_cluster *)context)->routes, session, delivery, payload, payload_size);
}

static const tw_session_callbacks CALLBACKS = {on_disconnect, on_resume,      on_loss,
                                               on_failure,    on_route_state, on_delivery};

// ---- Starting and ending

bool tw_cluster_new(tw_cluster **cluster, const tw_cluster_setup *setup, tw_error *error) {
    tw_cluster *self = tw_new(tw_cluster);
    if (!self) {
        return tw_fail_memory(error);
    }
    self->settings = setup->settings;
    self->platform = setup->platform;
    tw_format(self->ggml, sizeof self->ggml, "%s", setup->ggml);
    self->submit_lock = TW_MUTEX(setup->platform.runtime);
    self->devices = tw_device_table_new();
    self->routes = tw_route_table_new(self->devices, setup->platform.runtime, setup->settings->timeout);
    const tw_recovery_setup recovery = {setup->settings, setup->platform,    self->devices,
                                        self->routes,    &self->submit_lock, setup->list_model};
    if (!((self->devices && self->routes) || tw_fail_memory(error)) ||
        (setup->recovers && !tw_recovery_start(&self->recovery, &recovery, error))) {
        tw_cluster_free(self);
        return false;
    }
    *cluster = self;
    return true;
}

static void log_counts(tw_session *session) {
    const tw_counts *counts = tw_session_counts(session);
    tw_log(TW_LOG_INFO,
           "worker %s: messages=%" PRIu64 " waits=%" PRIu64 " sent=%" PRIu64 " received=%" PRIu64 " runs=%" PRIu64
           " graphs=%" PRIu64 " patches=%" PRIu64 " graph_bytes=%" PRIu64 " queries=%" PRIu64 " hashed=%" PRIu64
           " relayed=%" PRIu64,
           tw_session_address(session)->text, counts->messages, counts->waits, counts->bytes_sent,
           counts->bytes_received, counts->runs, counts->graphs, counts->patches, counts->graph_bytes, counts->queries,
           counts->bytes_hashed, counts->bytes_relayed);
}

// All goodbyes are sent before any is waited for.
void tw_cluster_close(tw_cluster *self) {
    if (self->recovery) {
        tw_recovery_stop(self->recovery);
    }
    TW_FOR_EACH_SESSION(self->devices, session) {
        tw_session_close(session);
    }
    TW_FOR_EACH_SESSION(self->devices, session) {
        tw_session_dispose(session);
        log_counts(session);
    }
}

void tw_cluster_free(tw_cluster *self) {
    if (self->recovery) {
        tw_recovery_free(self->recovery);
    }
    tw_device_table_free(self->devices);
    free(self->routes);
    free(self);
}

static tw_session *find_same_worker(const tw_cluster *self, const tw_session *session) {
    TW_FOR_EACH_SESSION(self->devices, other) {
        if (memcmp(tw_session_instance(other), tw_session_instance(session), TW_TOKEN_BYTES) == 0) {
            return other;
        }
    }
    return NULL;
}

static void add_session(tw_cluster *self, tw_session *session) {
    const uint32_t first = tw_device_table_count(self->devices);
    for (uint32_t number = first; number < first + tw_session_device_count(session); number++) {
        self->handles[number] = (tw_cluster_device){self, number};
    }
    tw_device_table_add(self->devices, session);
    if (self->recovery) {
        tw_recovery_add_session(self->recovery, session);
    }
}

bool tw_cluster_add_worker(tw_cluster *self, const tw_address *address, tw_session **session, tw_error *error) {
    tw_session_setup setup = {1,          *address, self->ggml, self->recovery != NULL, self->settings, self->platform,
                              &CALLBACKS, self};
    for (; (*session = tw_device_table_session(self->devices, setup.number)); setup.number++) {
        if (strcmp(tw_session_address(*session)->text, address->text) == 0) {
            return true;
        }
    }
    if (setup.number > TW_MAX_WORKERS) {
        return tw_fail(error, TW_EXHAUSTED, "%s is past the limit of %d workers", address->text, TW_MAX_WORKERS);
    }
    if (!tw_session_open(session, &setup, error)) {
        return false;
    }
    begin_submitting(self);
    tw_session *same = find_same_worker(self, *session);
    if (!same) {
        add_session(self, *session);
    }
    tw_unlock(&self->submit_lock);
    if (same) {
        tw_log(TW_LOG_WARN, "%s is the same worker as %s; using it once", address->text,
               tw_session_address(same)->text);
        tw_session_free(*session);
        *session = same;
    }
    return true;
}

// ---- Devices

tw_cluster_device *tw_cluster_device_at(tw_cluster *self, size_t number) {
    return number < tw_device_table_count(self->devices) ? &self->handles[number] : NULL;
}

tw_session *tw_cluster_session_at(const tw_cluster *self, uint32_t number) {
    return tw_device_table_session(self->devices, number);
}

const tw_settings *tw_cluster_settings(const tw_cluster_device *device) {
    return device->cluster->settings;
}

tw_session *tw_cluster_session(const tw_cluster_device *device) {
    return tw_device_table_row(device->cluster->devices, device->number).session;
}

uint32_t tw_cluster_index(const tw_cluster_device *device) {
    return tw_device_table_row(device->cluster->devices, device->number).index;
}

const char *tw_cluster_address(const tw_cluster_device *device) {
    return tw_session_address(tw_cluster_session(device))->text;
}

tw_queue *tw_cluster_queue(const tw_cluster_device *device) {
    return tw_device_table_queue(device->cluster->devices, device->number);
}

bool tw_cluster_await_start(tw_cluster_device *device, tw_error *error) {
    return tw_cluster_wait(device, (tw_fence){TW_FENCE_DESCRIBED, 1, NULL}, error);
}

const tw_remote_info *tw_cluster_info(const tw_cluster_device *device) {
    return tw_device_table_info(device->cluster->devices, device->number);
}

uint64_t tw_cluster_submit(tw_cluster_device *device, tw_request *request) {
    tw_cluster *self = device->cluster;
    tw_queued queued = {0};
    begin_submitting(self);
    if (request && self->recovery) {
        tw_recovery_record(self->recovery, device->number, request);
    }
    if (request && request->kind == TW_REQUEST_RESET) {
        tw_request_release(request);
    } else {
        queued = tw_device_table_push(self->devices, device->number, request);
    }
    tw_unlock(&self->submit_lock);
    tw_error kept_by_the_session;
    return !queued.is_full || tw_cluster_wait(device, queued.room, &kept_by_the_session) ? queued.read_number
                                                                                         : TW_LOST_READ;
}

bool tw_cluster_wait(tw_cluster_device *device, tw_fence fence, tw_error *error) {
    tw_queue *queue = tw_cluster_queue(device);
    if (tw_queue_has_reached(queue, fence)) {
        return true;
    }
    const tw_runtime *runtime = device->cluster->platform.runtime;
    const int64_t start = runtime->now();
    tw_device_table_flush(device->cluster->devices);
    const bool has_reached = tw_queue_wait(queue, fence, error);
    tw_trace_client_wait(tw_cluster_address(device), start, runtime->now());
    return has_reached;
}

bool tw_cluster_open_route(tw_cluster_device *from, tw_cluster_device *to, tw_error *error) {
    tw_cluster *self = from->cluster;
    tw_session *sender = tw_cluster_session(from), *receiver = tw_cluster_session(to);
    if (sender == receiver) {
        return true;
    }
    begin_submitting(self);
    tw_route_table_request(self->routes, sender, receiver);
    tw_unlock(&self->submit_lock);
    return tw_route_table_wait(self->routes, sender, receiver, error);
}

bool tw_cluster_is_relayed(const tw_cluster_device *from, const tw_cluster_device *to) {
    const tw_session *sender = tw_cluster_session(from), *receiver = tw_cluster_session(to);
    return sender != receiver && !tw_route_table_is_direct(from->cluster->routes, sender, receiver);
}
