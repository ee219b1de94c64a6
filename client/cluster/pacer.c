#include "client/cluster/pacer.h"

#include "core/memory.h"

// Each device of a pipeline works on one micro-batch, and this many more hide the network.
#define SPARE_MICRO_BATCHES 2

typedef struct {
    size_t depth;
    size_t asked;
    uint64_t micro_batch; // of its last question
    tw_answer answers[];  // a ring
} questions;

struct tw_pacer {
    tw_cluster *cluster;
    atomic_bool has_input[TW_MAX_REMOTE_DEVICES]; // since the device's last run

    tw_mutex lock; // for the rest; it is held while waiting, and comes before the submit lock
    uint64_t micro_batch;
    questions *by_device[TW_MAX_REMOTE_DEVICES];
};

tw_pacer *tw_pacer_new(tw_cluster *cluster, const tw_runtime *runtime) {
    tw_pacer *self = tw_new(tw_pacer);
    if (self) {
        self->cluster = cluster;
        self->lock = TW_MUTEX(runtime);
    }
    return self;
}

void tw_pacer_free(tw_pacer *self) {
    for (size_t device = 0; self && device < TW_COUNT(self->by_device); device++) {
        free(self->by_device[device]);
    }
    free(self);
}

// Returns false if the device's session has failed, which its owner will hear of elsewhere.
static bool await_room(const tw_pacer *self, uint32_t device) {
    const questions *ring = self->by_device[device];
    return !ring || ring->asked < ring->depth ||
           tw_cluster_wait(tw_cluster_device_at(self->cluster, device),
                           (tw_fence){TW_FENCE_ANSWER, 0, &ring->answers[ring->asked % ring->depth]}, &(tw_error){0});
}

// A new micro-batch begins with an input for a device that has had its run in this one.
bool tw_pacer_before_input(tw_pacer *self, uint32_t device) {
    tw_lock(&self->lock);
    self->has_input[device] = true;
    const questions *ring = self->by_device[device];
    const bool begins = !self->micro_batch || (ring && ring->micro_batch == self->micro_batch);
    if (begins) {
        self->micro_batch++;
        for (uint32_t other = 0; tw_cluster_device_at(self->cluster, other) && await_room(self, other); other++) {
        }
    }
    tw_unlock(&self->lock);
    return begins;
}

static questions *new_ring(const tw_pacer *self) {
    size_t depth = SPARE_MICRO_BATCHES;
    while (tw_cluster_device_at(self->cluster, depth - SPARE_MICRO_BATCHES)) {
        depth++;
    }
    questions *ring = tw_alloc_zeroed(1, sizeof *ring + depth * sizeof *ring->answers);
    if (ring) {
        ring->depth = depth;
    }
    return ring;
}

void tw_pacer_after_run(tw_pacer *self, uint32_t device) {
    if (!self->has_input[device]) {
        return;
    }
    const Tw__Command any_question = TW_COMMAND(MEMORY, memory, &(Tw__Nothing)TW__NOTHING__INIT);
    tw_lock(&self->lock);
    self->has_input[device] = false;
    questions *ring = self->by_device[device] = self->by_device[device] ? self->by_device[device] : new_ring(self);
    if (!ring) {
        tw_session_fail_for_memory(tw_cluster_session(tw_cluster_device_at(self->cluster, device)));
    } else if (await_room(self, device)) {
        ring->micro_batch = self->micro_batch;
        tw_cluster_submit(tw_cluster_device_at(self->cluster, device),
                          tw_request_new_question(&any_question, &ring->answers[ring->asked++ % ring->depth]));
    }
    tw_unlock(&self->lock);
}
