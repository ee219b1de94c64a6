#include "client/cluster/pacer.h"

#include "client/devices/table.h"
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
    tw_paced_devices devices;
    atomic_bool has_input[TW_MAX_REMOTE_DEVICES]; // since the device's last run

    tw_mutex lock; // for the rest; it is held while waiting, and comes before the submit lock
    uint64_t micro_batch;
    questions *by_device[TW_MAX_REMOTE_DEVICES];
};

tw_pacer *tw_pacer_new(tw_paced_devices devices, const tw_runtime *runtime) {
    tw_pacer *self = tw_new(tw_pacer);
    if (self) {
        self->devices = devices;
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
           self->devices.wait(self->devices.context, device,
                              (tw_fence){TW_FENCE_ANSWER, 0, &ring->answers[ring->asked % ring->depth]});
}

// A new micro-batch begins with an input for a device that has had its run in this one.
bool tw_pacer_before_input(tw_pacer *self, uint32_t device) {
    tw_lock(&self->lock);
    self->has_input[device] = true;
    const questions *ring = self->by_device[device];
    const bool begins = !self->micro_batch || (ring && ring->micro_batch == self->micro_batch);
    if (begins) {
        self->micro_batch++;
        const uint32_t count = self->devices.count(self->devices.context);
        for (uint32_t other = 0; other < count && await_room(self, other); other++) {
        }
    }
    tw_unlock(&self->lock);
    return begins;
}

static questions *new_ring(const tw_pacer *self) {
    const size_t depth = self->devices.count(self->devices.context) + SPARE_MICRO_BATCHES;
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
        self->devices.submit(self->devices.context, device, NULL);
    } else if (await_room(self, device)) {
        ring->micro_batch = self->micro_batch;
        self->devices.submit(self->devices.context, device,
                             tw_request_new_question(&any_question, &ring->answers[ring->asked++ % ring->depth]));
    }
    tw_unlock(&self->lock);
}
