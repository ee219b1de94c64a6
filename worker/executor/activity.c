#include "worker/executor/activity.h"

void tw_activity_init(tw_activity *self, tw_usage_table *usage_table, size_t client_slot, size_t device) {
    *self = (tw_activity){
        .busy = &usage_table->busy[client_slot][device],
        .command_began = &usage_table->command_began[client_slot][device],
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
}

static void publish(tw_activity *self, size_t queue, int64_t began) {
    pthread_mutex_lock(&self->lock);
    self->began[queue] = began;
    int64_t oldest = began;
    for (size_t i = 0; i < TW_MAX_DEVICES; i++) {
        if (self->began[i] && (!oldest || self->began[i] < oldest)) {
            oldest = self->began[i];
        }
    }
    *self->command_began = oldest;
    (oldest ? tw_meter_start : tw_meter_stop)(self->busy);
    pthread_mutex_unlock(&self->lock);
}

void tw_activity_work(tw_activity *self, size_t queue) {
    if (self) {
        publish(self, queue, tw_now());
    }
}

void tw_activity_rest(tw_activity *self, size_t queue) {
    if (self) {
        publish(self, queue, 0);
    }
}
