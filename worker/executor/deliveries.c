#include "worker/executor/deliveries.h"

#include <string.h>

#include "core/clock.h"
#include "core/text.h"

#define MAX_EARLY_DELIVERIES 16384

// One that came while the device queue was waiting for another.
typedef struct {
    tw_item item;
    uint64_t slot;
    Tw__Encoding encoding;
    size_t size;
    uint8_t bytes[];
} early_delivery;

void tw_post_delivery(tw_device_queue *queue, tw_addressee to, Tw__Encoding encoding, size_t size) {
    Tw__Delivery delivery = TW__DELIVERY__INIT;
    delivery.route = to.route;
    delivery.device = to.device;
    delivery.slot = to.slot;
    delivery.encoding = encoding;
    delivery.sent = queue->outbox.tracing ? tw_shift_clock(tw_now(), queue->outbox.clock_offset, -1) : 0;
    const tw_destination destination = to.is_relayed ? TW_TO_CLIENT : to.route ? TW_TO_ROUTE : TW_TO_DEVICE;
    tw_outbox_post(&queue->outbox, destination, to.route ? to.route : to.device,
                   &TW_ENVELOPE(DELIVERY, delivery, &delivery), size);
}

static bool keep_early(tw_device_queue *queue, const Tw__Delivery *delivery, const uint8_t *bytes, size_t size,
                       tw_error *error) {
    if (queue->early_cost > TW_DELIVERY_BYTES || queue->early_deliveries.count == MAX_EARLY_DELIVERIES) {
        return tw_fail(error, TW_EXHAUSTED, "deliveries that no command awaits are past the limit of %s",
                       tw_size_text(TW_DELIVERY_BYTES).text);
    }
    early_delivery *early = tw_alloc(sizeof *early + size);
    if (!early) {
        return tw_fail_memory(error);
    }
    *early = (early_delivery){.slot = delivery->slot, .encoding = delivery->encoding, .size = size};
    memcpy(early->bytes, bytes, size);
    tw_list_push(&queue->early_deliveries, &early->item);
    queue->early_cost += size;
    return true;
}

static early_delivery *take_early(tw_device_queue *queue, uint64_t slot) {
    for (tw_item *item = queue->early_deliveries.first; item; item = item->next) {
        early_delivery *early = (early_delivery *)item;
        if (early->slot == slot) {
            tw_list_remove(&queue->early_deliveries, item);
            queue->early_cost -= early->size;
            return early;
        }
    }
    return NULL;
}

static const Tw__Delivery *open_delivery(tw_device_queue *queue, const tw_record *record, const uint8_t *bytes,
                                         tw_error *error) {
    tw_arena_reset(&queue->delivery_arena);
    const Tw__Envelope *envelope = tw_arena_decode(&queue->delivery_arena, &tw__envelope__descriptor,
                                                   bytes + record->payload_size, record->envelope_size, error);
    if (!envelope) {
        return NULL;
    }
    const int64_t sent = tw_shift_clock(envelope->delivery->sent, queue->outbox.clock_offset, 1);
    tw_outbox_span(&queue->outbox, TW__SPAN__KIND__WIRE, sent, record->arrived, record->payload_size);
    return envelope->delivery;
}

bool tw_take_delivery(tw_device_queue *queue, uint64_t slot, int64_t polling, tw_delivery_user *use, void *context,
                      tw_error *error) {
    early_delivery *early = take_early(queue, slot);
    if (early) {
        const bool is_used = use(queue, context, early->encoding, early->bytes, early->size, error);
        free(early);
        return is_used;
    }
    for (bool found = false; !found;) {
        tw_record record;
        tw_channel_poll(queue->channel, queue->number, TW_RING_DELIVERIES, polling);
        const uint8_t *bytes = tw_device_queue_await(queue, TW_RING_DELIVERIES, &record, error);
        const Tw__Delivery *delivery = bytes ? open_delivery(queue, &record, bytes, error) : NULL;
        if (!delivery) {
            return false;
        }
        found = delivery->slot == slot;
        if (found ? !use(queue, context, delivery->encoding, bytes, record.payload_size, error)
                  : !keep_early(queue, delivery, bytes, record.payload_size, error)) {
            return false;
        }
        tw_device_queue_consume(queue, TW_RING_DELIVERIES, &record);
    }
    return true;
}

void tw_drop_deliveries(tw_device_queue *queue) {
    while (queue->early_deliveries.count) {
        free(tw_list_pop(&queue->early_deliveries));
    }
    queue->early_cost = 0;
    tw_arena_free(&queue->delivery_arena);
}
