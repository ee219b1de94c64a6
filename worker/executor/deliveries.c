// Copies between devices. A Send never waits for its receiver, and a Receive waits only for a Send that the client
// issued before it, so no arrangement of copies can deadlock.
#include <string.h>

#include "core/clock.h"
#include "core/text.h"
#include "worker/executor/chunks.h"
#include "worker/executor/commands.h"

#define MAX_EARLY_DELIVERIES 16384

// One that came while the device queue was waiting for another.
typedef struct {
    tw_item item;
    uint64_t slot;
    Tw__Encoding encoding;
    size_t size;
    uint8_t bytes[];
} early_delivery;

// Writes a shorter form of the chunk to the device queue's scratch memory and returns its size, or 0 if there is none.
// The scheduler may convert a mask on one device and copy it to the others.
static size_t shorten(tw_device_queue *queue, const Tw__Send *send, const tw_chunk_reader *reader, const uint8_t *chunk,
                      size_t size, Tw__Encoding *encoding) {
    if (send->route && tw_looks_like_mask(reader->region.tensor.name, chunk, size)) {
        *encoding = TW__ENCODING__ENCODING_ZSTD;
        return tw_compress(&queue->coder, queue->scratch, size - 1, chunk, size);
    }
    *encoding = send->encoding;
    return tw_narrow(send->encoding, queue->scratch, chunk, size);
}

static Tw__Delivery delivery_for(const Tw__Send *send, uint64_t chunk) {
    Tw__Delivery delivery = TW__DELIVERY__INIT;
    delivery.route = send->route;
    delivery.device = send->device;
    delivery.slot = send->slot + chunk;
    return delivery;
}

static int64_t time_of_sending(const tw_device_queue *queue) {
    return queue->outbox.tracing ? tw_shift_clock(tw_now(), queue->outbox.clock_offset, -1) : 0;
}

static bool send_chunk(tw_device_queue *queue, const Tw__Send *send, tw_chunk_reader *reader, tw_error *error) {
    Tw__Delivery delivery = delivery_for(send, reader->done / TW_CHUNK_BYTES);

    size_t size = tw_next_chunk_size(reader);
    uint8_t *payload = tw_outbox_reserve(&queue->outbox, error);
    if (!payload || !tw_read_chunk(queue, reader, payload, error)) {
        return false;
    }
    Tw__Encoding encoding;
    const size_t shorter_size = shorten(queue, send, reader, payload, size, &encoding);
    if (shorter_size) {
        delivery.encoding = encoding;
        size = shorter_size;
        memcpy(payload, queue->scratch, size);
    }
    delivery.sent = time_of_sending(queue);
    const tw_destination destination = send->relayed ? TW_TO_CLIENT : send->route ? TW_TO_ROUTE : TW_TO_DEVICE;
    tw_outbox_post(&queue->outbox, destination, send->route ? send->route : send->device,
                   &TW_ENVELOPE(DELIVERY, delivery, &delivery), size);
    return true;
}

// A rewound session uses its slots again, and the engine may still hold what was posted before.
static uint64_t engines_slot(const tw_device_queue *queue, uint64_t slot) {
    return slot ^ (uint64_t)tw_channel_epoch_of(queue->channel, queue->number) << TW_EPOCH_SHIFT;
}

// The engine knows a posted copy by its target and its slot, and each device queue numbers its slots on its own. So the
// target must have its device to itself. Returns NULL if it does not, or if it has another engine.
static const tw_offer *target_within_engine(const tw_device_queue *queue, uint32_t target) {
    const tw_channel *channel = queue->channel;
    size_t sharers = 0;
    for (size_t i = 0; target < channel->device_count && i < channel->device_count; i++) {
        sharers += channel->placement[i] == channel->placement[target];
    }
    const tw_offer *offer = sharers == 1 ? &queue->budget.offers->devices[channel->placement[target]] : NULL;
    return offer && offer->engine == queue->engine ? offer : NULL;
}

// Between two devices of one engine, the engine may carry the bytes itself. An empty delivery then says so.
static bool post_within_engine(tw_device_queue *queue, const Tw__Send *send, const tw_region *region, bool *posted,
                               tw_error *error) {
    const tw_offer *target = queue->engine->post ? target_within_engine(queue, send->device) : NULL;
    if (!target || send->route || send->relayed || send->encoding != TW__ENCODING__ENCODING_RAW || region->size == 0) {
        return true;
    }
    if (!tw_outbox_reserve(&queue->outbox, error) ||
        !queue->engine->post(queue->device, queue->buffers[region->tensor.buffer], region, target->index,
                             engines_slot(queue, send->slot), posted, error)) {
        return false;
    }
    if (*posted) {
        Tw__Delivery delivery = delivery_for(send, 0);
        delivery.sent = time_of_sending(queue);
        tw_outbox_post(&queue->outbox, TW_TO_DEVICE, send->device, &TW_ENVELOPE(DELIVERY, delivery, &delivery), 0);
    }
    return true;
}

bool tw_do_send(tw_device_queue *queue, const Tw__Send *send, tw_error *error) {
    tw_chunk_reader reader = {0};
    bool posted = false;
    bool going = tw_device_queue_region(queue, &reader.region, send->region, error) &&
                 post_within_engine(queue, send, &reader.region, &posted, error);
    while (going && !posted && tw_next_chunk_size(&reader)) {
        going = send_chunk(queue, send, &reader, error);
    }
    free(reader.gathered);
    return going;
}

// A Receive under way.
typedef struct {
    tw_region whole;
    uint64_t done; // bytes
    uint64_t slot; // of the next chunk
} receipt;

static bool apply(tw_device_queue *queue, receipt *into, Tw__Encoding encoding, const uint8_t *bytes,
                  size_t encoded_size, tw_error *error) {
    const tw_region *whole = &into->whole;
    if (encoded_size == 0 && into->done == 0 && queue->engine->collect) {
        into->done = whole->size;
        return queue->engine->collect(queue->device, queue->buffers[whole->tensor.buffer], whole,
                                      engines_slot(queue, into->slot), error);
    }
    const uint64_t skip = into->done;
    const size_t size = TW_MIN(whole->size - skip, TW_CHUNK_BYTES);
    into->done += size;
    into->slot++;
    const uint8_t *data = tw_decode_chunk(queue, size, encoding, bytes, encoded_size, error);
    return data && tw_write_chunk(queue, whole, skip, data, size, error);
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

static bool receive_chunk(tw_device_queue *queue, receipt *into, tw_error *error) {
    early_delivery *early = take_early(queue, into->slot);
    if (early) {
        const bool applied = apply(queue, into, early->encoding, early->bytes, early->size, error);
        free(early);
        return applied;
    }
    for (bool found = false; !found;) {
        tw_record record;
        const uint8_t *bytes = tw_device_queue_await(queue, TW_RING_DELIVERIES, &record, error);
        const Tw__Delivery *delivery = bytes ? open_delivery(queue, &record, bytes, error) : NULL;
        if (!delivery) {
            return false;
        }
        found = delivery->slot == into->slot;
        if (found ? !apply(queue, into, delivery->encoding, bytes, record.payload_size, error)
                  : !keep_early(queue, delivery, bytes, record.payload_size, error)) {
            return false;
        }
        tw_device_queue_consume(queue, TW_RING_DELIVERIES, &record);
    }
    return true;
}

bool tw_do_receive(tw_device_queue *queue, const Tw__Receive *receive, tw_error *error) {
    receipt into = {.slot = receive->slot};
    bool going = tw_device_queue_region(queue, &into.whole, receive->region, error) &&
                 tw_outbox_reply_if_awaited(&queue->outbox, error);
    while (going && into.done < into.whole.size) {
        going = receive_chunk(queue, &into, error);
    }
    return going;
}

void tw_drop_deliveries(tw_device_queue *queue) {
    while (queue->early_deliveries.count) {
        free(tw_list_pop(&queue->early_deliveries));
    }
    queue->early_cost = 0;
    tw_arena_free(&queue->delivery_arena);
}
