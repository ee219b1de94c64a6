// Deliveries carry chunks from one device to another, for copies and for all-reduces. Sending never waits for the
// receiver, which keeps those that come before it wants them.
#pragma once

#include "worker/executor/device_queue.h"

// Where a chunk goes. The fields are those of a Send.
typedef struct {
    uint32_t route;
    bool is_relayed;
    uint32_t device;
    uint64_t slot;
} tw_addressee;

// Sends the `size` bytes that have been put in the room from tw_outbox_reserve().
void tw_post_delivery(tw_device_queue *queue, tw_addressee to, Tw__Encoding encoding, size_t size);

// The bytes last until this returns, and need not be aligned to more than four.
typedef bool tw_delivery_user(tw_device_queue *queue, void *context, Tw__Encoding encoding, const uint8_t *bytes,
                              size_t size, tw_error *error);

// Waits for the slot's delivery, and hands it to `use`.
TW_MUST_CHECK bool tw_take_delivery(tw_device_queue *queue, uint64_t slot, tw_delivery_user *use, void *context,
                                    tw_error *error);

void tw_drop_deliveries(tw_device_queue *queue);
