#include "tests/worker/queue_rig.h"

#include "core/text.h"
#include "tests/core/checks.h"
#include "worker/executor/device_queue.h"
#include "worker/front/inlet.h"

static struct rig {
    tw_offers offers;
    tw_usage_table usage_table;
    tw_options options;
    tw_channel channel;
    tw_activity activity;
    tw_device_queue *queue;

    // The front's ends of the rings.
    tw_ring rings[TW_RINGS];
    tw_inlet batches;
    tw_inlet deliveries;

    tw_arena arena;
    tw_rig_replies replies;
    bool served_all;
} rig;

void tw_rig_open(const tw_rig_setup *setup) {
    tw_error error;
    rig = (struct rig){.options.cache_size = TW_GIB, .offers.count = TW_RIG_DEVICE + 1};
    rig.offers.devices[TW_RIG_DEVICE] = (tw_offer){
        .engine = &tw_fake_engine, .info = {"Fake0", .whole_writes = setup->whole_writes}, .cap = TW_FAKE_MEMORY};
    const tw_briefing briefing = {
        .survey.device_count = TW_RIG_DEVICE + 1, .placement_count = 1, .placement = {TW_RIG_DEVICE}};
    TW_INSIST(tw_channel_create(&rig.channel, &briefing, &error));
    tw_activity_init(&rig.activity, &rig.usage_table, 0, TW_RIG_DEVICE);
    memcpy(rig.rings, rig.channel.rings[0], sizeof rig.rings);
    rig.batches = (tw_inlet){.ring = &rig.rings[TW_RING_BATCHES], .limit = TW_WINDOW_BYTES};
    rig.deliveries = (tw_inlet){.ring = &rig.rings[TW_RING_DELIVERIES], .limit = TW_WINDOW_BYTES};
    const tw_device_queue_setup queue_setup = {
        .channel = &rig.channel,
        .budget = {.offers = &rig.offers, .usage_table = &rig.usage_table},
        .activity = &rig.activity,
        .options = &rig.options,
        .cache_folder = setup->cache_folder,
        .client_ggml = setup->other_ggml ? "other" : TW_FAKE_GGML,
    };
    TW_INSIST(tw_device_queue_open(&rig.queue, &queue_setup, &error));
}

void tw_rig_close(void) {
    tw_device_queue_close(rig.queue);
    TW_INSIST(tw_usage_table_total(&rig.usage_table, TW_RIG_DEVICE) == 0);
    TW_INSIST(!rig.usage_table.snapshot_bytes[0][TW_RIG_DEVICE] && !rig.usage_table.command_began[0][TW_RIG_DEVICE]);
    tw_inlet_clear(&rig.batches);
    tw_inlet_clear(&rig.deliveries);
    tw_channel_close(&rig.channel);
    tw_arena_free(&rig.arena);
    tw_bytes_free(&rig.replies.read);
}

static const Tw__Envelope *decode(const void *envelope, size_t size) {
    tw_error error;
    tw_arena_reset(&rig.arena);
    return tw_arena_decode(&rig.arena, &tw__envelope__descriptor, envelope, size, &error);
}

void tw_rig_put_packed(const void *envelope, size_t envelope_size, const void *payload, size_t payload_size) {
    const Tw__Envelope *decoded = decode(envelope, envelope_size);
    tw_inlet *inlet = !decoded                                            ? NULL
                      : decoded->body_case == TW__ENVELOPE__BODY_BATCH    ? &rig.batches
                      : decoded->body_case == TW__ENVELOPE__BODY_DELIVERY ? &rig.deliveries
                                                                          : NULL;
    tw_error error;
    TW_INSIST(envelope_size <= TW_ENVELOPE_BYTES && payload_size <= TW_CHUNK_BYTES);
    if (inlet && !tw_inlet_put(inlet, envelope, envelope_size, payload ? payload : "", payload_size, &error)) {
        tw_channel_set_exit_reason(&rig.channel, error.message);
    }
}

void tw_rig_put(const Tw__Envelope *envelope, const void *payload, size_t payload_size) {
    static uint8_t packed[TW_ENVELOPE_BYTES];
    TW_INSIST(tw__envelope__get_packed_size(envelope) <= sizeof packed);
    tw_rig_put_packed(packed, tw__envelope__pack(envelope, packed), payload, payload_size);
}

void tw_rig_command_packed(const void *command, size_t command_size, const void *payload, size_t payload_size) {
    // A Probe's first field holds any bytes, so it packs just like Commands with one command.
    static uint8_t packed[TW_ENVELOPE_BYTES];
    Tw__Probe list = TW__PROBE__INIT;
    list.token = (ProtobufCBinaryData){command_size, (uint8_t *)command};
    TW_INSIST(tw__probe__get_packed_size(&list) <= sizeof packed);
    Tw__Batch batch = TW__BATCH__INIT;
    batch.count = 1;
    batch.commands = (ProtobufCBinaryData){tw__probe__pack(&list, packed), packed};
    tw_rig_put(&TW_ENVELOPE(BATCH, batch, &batch), payload, payload_size);
}

void tw_rig_command(const Tw__Command *command, const void *payload, size_t payload_size) {
    static uint8_t packed[TW_ENVELOPE_BYTES];
    TW_INSIST(tw__command__get_packed_size(command) <= sizeof packed);
    tw_rig_command_packed(packed, tw__command__pack(command, packed), payload, payload_size);
}

static void note_reply(const Tw__Reply *reply, const uint8_t *payload, size_t payload_size) {
    tw_rig_replies *replies = &rig.replies;
    TW_INSIST(reply->completed >= replies->completed);
    replies->completed = reply->completed;
    for (size_t i = 0; i < reply->n_answers; i++) {
        if (*reply->answers[i]->refusal) {
            tw_format(replies->last_refusal, sizeof replies->last_refusal, "%s", reply->answers[i]->refusal);
            replies->refusals++;
        }
    }
    if (replies->read.size + payload_size <= TW_FAKE_MEMORY) {
        memcpy(tw_bytes_extend(&replies->read, payload_size), payload, payload_size);
    }
}

// Returns whether there was any.
static bool take_output(void) {
    tw_ring *ring = &rig.rings[TW_RING_OUTPUT];
    const bool any = !tw_ring_is_empty(ring);
    tw_record record;
    for (const uint8_t *payload; (payload = tw_ring_peek(ring, &record)); tw_ring_consume(ring, &record)) {
        const Tw__Envelope *envelope = decode(payload + record.payload_size, record.envelope_size);
        TW_INSIST(envelope != NULL);
        if (envelope->body_case == TW__ENVELOPE__BODY_REPLY) {
            note_reply(envelope->reply, payload, record.payload_size);
        } else if (record.destination == TW_TO_DEVICE) {
            tw_rig_put_packed(payload + record.payload_size, record.envelope_size, payload, record.payload_size);
        }
    }
    return any;
}

bool play_the_front(tw_channel *channel, size_t device, uint32_t wake_count,
                    tw_error *error) __asm__("__wrap_tw_channel_sleep");

bool play_the_front(tw_channel *channel, size_t device, uint32_t wake_count, tw_error *error) {
    (void)device, (void)wake_count;
    TW_INSIST(!rig.usage_table.command_began[0][TW_RIG_DEVICE]);
    if (!tw_channel_is_ending(channel)) {
        if (take_output() || tw_inlet_advance(&rig.batches) || tw_inlet_advance(&rig.deliveries)) {
            return true;
        }
        rig.served_all = tw_ring_is_empty(rig.batches.ring);
        tw_channel_end(channel);
    }
    return tw_fail(error, TW_UNAVAILABLE, "nothing more will come");
}

bool tw_rig_serve(tw_error *error) {
    tw_device_queue_serve(rig.queue);
    take_output();
    TW_INSIST(tw_channel_exit_reason(&rig.channel, error));
    return rig.served_all;
}

const tw_usage_table *tw_rig_usage_table(void) {
    return &rig.usage_table;
}

const tw_rig_replies *tw_rig_get_replies(void) {
    return &rig.replies;
}
