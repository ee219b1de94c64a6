// A device queue's ends of its bypasses (worker/bypass.h). Nothing here fails: a bypass that is in trouble is closed,
// and the fronts then carry its deliveries and dial again.
#pragma once

#include "worker/channel.h"

typedef struct tw_bypasses tw_bypasses;

// NULL when memory runs out. Freeing accepts NULL.
TW_MUST_CHECK tw_bypasses *tw_bypasses_new(tw_channel *channel, uint32_t device);
void tw_bypasses_free(tw_bypasses *self);

// Closes them all, and counts from 0 again.
void tw_bypasses_reset(tw_bypasses *self);

// If a bypass leads where the delivery is going and has room for it, this numbers the delivery and sends it. `bytes`
// holds the payload, and has room for the envelope after it. Returns 1 + the index of the bypass, or else 0.
uint32_t tw_bypasses_send(tw_bypasses *self, Tw__Delivery *delivery, uint8_t *bytes, size_t payload_size);

// Whether any is open toward this device queue.
bool tw_bypasses_can_receive(tw_bypasses *self);

// Returns the payload of a record that has come, with its envelope after it; or NULL. It lasts until the next call.
TW_MUST_CHECK const uint8_t *tw_bypasses_receive(tw_bypasses *self, tw_record *record);

// Like tw_channel_sleep(), but it also ends when bytes come on a bypass.
TW_MUST_CHECK bool tw_bypasses_sleep(tw_bypasses *self, uint32_t wake_count, tw_error *error);

// Call this for every delivery, however it has come. False means that it must be dropped, because it has been accepted
// before or will come again.
TW_MUST_CHECK bool tw_bypasses_accept(tw_bypasses *self, const Tw__Delivery *delivery, size_t payload_size);
