#include "worker/executor/lane.h"

#include <inttypes.h>
#include <string.h>

#include "core/clock.h"
#include "proto/convert.h"
#include "worker/executor/commands.h"

bool tw_lane_open(tw_lane **lane, const tw_lane_setup *setup, tw_error *error) {
    tw_lane *self = tw_new(tw_lane);
    if (!self) {
        return tw_fail_memory(error);
    }
    const tw_offer *offer = &setup->budget.offers->devices[setup->budget.device];
    self->channel = self->outbox.channel = setup->channel;
    self->number = self->outbox.device = (uint32_t)setup->budget.device;
    self->budget = setup->budget;
    self->engine = offer->engine;
    self->info = &offer->info;
    self->models = (tw_models){.folder = setup->options->models_folder, .reader = tw_offer_ggml(offer)};
    self->caching = setup->cache_folder != NULL;
    if (self->caching) {
        tw_cache_open(&self->cache, setup->cache_folder, setup->options->cache_size);
    }

    // Nothing says what a foreign op means, unless both sides have the very same ggml.
    tw_offer_vocabulary(offer, &self->vocabulary);
    if (strcmp(setup->client_ggml, tw_offer_ggml(offer)->ggml_version()) != 0) {
        self->vocabulary.op_count = TW_KNOWN_OPS;
    }

    self->scratch = tw_alloc(TW_CHUNK_BYTES);
    if (!(self->scratch || tw_fail_memory(error)) || !offer->engine->open(offer->index, &self->device, error)) {
        free(self->scratch);
        free(self);
        return false;
    }
    self->runner = (tw_runner){.offer = offer, .device = self->device};
    *lane = self;
    return true;
}

void tw_lane_close(tw_lane *lane) {
    tw_drop_programs(lane, TW_NO_BUFFER);
    tw_drop_buffers(lane);
    tw_drop_deliveries(lane);
    tw_runner_free(&lane->runner);
    lane->engine->close(lane->device);
    tw_models_free(&lane->models);
    tw_bytes_free(&lane->definition);
    tw_coder_free(&lane->coder);
    free(lane->scratch);
    free(lane);
}

const uint8_t *tw_lane_take_payload(tw_lane *lane, size_t size, tw_error *error) {
    if (size > lane->payload_size) {
        tw_error_set(error, TW_INVALID, "the message is short: %zu bytes are wanted and %zu are left", size,
                     lane->payload_size);
        return NULL;
    }
    lane->payload += size;
    lane->payload_size -= size;
    return lane->payload - size;
}

bool tw_lane_region(const tw_lane *lane, tw_region *region, const Tw__Region *message, tw_error *error) {
    const tw_buffer_sizes sizes = tw_lane_buffer_sizes(lane);
    return tw_region_from_message(region, message, error) &&
           tw_validate_region(region, &lane->vocabulary, &sizes, error);
}

const uint8_t *tw_lane_await(tw_lane *lane, tw_ring_kind ring, tw_record *record, tw_error *error) {
    for (;;) {
        const uint32_t ticket = tw_channel_ticket(lane->channel, lane->number);
        const uint8_t *payload = tw_ring_peek(&lane->channel->rings[lane->number][ring], record);
        if (payload || !tw_channel_sleep(lane->channel, lane->number, ticket, error)) {
            return payload;
        }
    }
}

void tw_lane_consume(tw_lane *lane, tw_ring_kind ring, const tw_record *record) {
    if (tw_ring_consume(&lane->channel->rings[lane->number][ring], record)) {
        tw_channel_wake_front(lane->channel);
    }
}

static bool execute(tw_lane *lane, const Tw__Command *command, tw_error *error) {
    switch (command->body_case) {
    case TW__COMMAND__BODY_ALLOCATE:
        return tw_do_allocate(lane, command->allocate, error);
    case TW__COMMAND__BODY_RELEASE:
        return tw_do_release(lane, command->release, error);
    case TW__COMMAND__BODY_CLEAR:
        return tw_do_clear(lane, command->clear, error);
    case TW__COMMAND__BODY_FILL:
        return tw_do_fill(lane, command->fill, error);
    case TW__COMMAND__BODY_WRITE:
        return tw_do_write(lane, command->write, error);
    case TW__COMMAND__BODY_LOAD:
        return tw_do_load(lane, command->load, error);
    case TW__COMMAND__BODY_READ:
        return tw_do_read(lane, command->read, error);
    case TW__COMMAND__BODY_COPY:
        return tw_do_copy(lane, command->copy, error);
    case TW__COMMAND__BODY_SEND:
        return tw_do_send(lane, command->send, error);
    case TW__COMMAND__BODY_RECEIVE:
        return tw_do_receive(lane, command->receive, error);
    case TW__COMMAND__BODY_DEFINE:
        return tw_do_define(lane, command->define, error);
    case TW__COMMAND__BODY_RUN:
        lane->budget.ledger->runs[lane->number]++;
        return tw_do_run(lane, command->run, error);
    case TW__COMMAND__BODY_FORGET:
        return tw_do_forget(lane, command->forget, error);
    case TW__COMMAND__BODY_QUERY:
        return tw_do_query(lane, command->query, error);
    case TW__COMMAND__BODY_MEMORY:
        tw_do_memory(lane);
        return true;
    default:
        return tw_fail(error, TW_UNSUPPORTED, "this worker (Tensorwire " TW_VERSION ") does not know the command");
    }
}

static bool execute_traced(tw_lane *lane, const Tw__Command *command, tw_error *error) {
    const int64_t start = tw_now();
    if (!execute(lane, command, error) || !lane->engine->wait(lane->device, error)) {
        return false;
    }
    const Tw__Span__Kind kind = command->body_case == TW__COMMAND__BODY_RUN       ? TW__SPAN__KIND__COMPUTE
                                : command->body_case == TW__COMMAND__BODY_RECEIVE ? TW__SPAN__KIND__WAIT
                                : command->body_case == TW__COMMAND__BODY_DEFINE  ? TW__SPAN__KIND__COMPILE
                                                                                  : TW__SPAN__KIND__TRANSFER;
    tw_outbox_span(&lane->outbox, kind, start, tw_now(), 0);
    return true;
}

static void follow_tracing(tw_lane *lane, const Tw__Tracing *tracing, const tw_record *record) {
    lane->outbox.tracing = tracing != NULL;
    if (tracing) {
        lane->outbox.clock_offset = tracing->clock_offset;
        tw_outbox_span(&lane->outbox, TW__SPAN__KIND__WIRE, tw_shift_clock(tracing->sent, tracing->clock_offset, 1),
                       record->arrived, (uint64_t)record->payload_size + record->envelope_size);
    }
}

static bool execute_batch(tw_lane *lane, tw_arena *arena, const tw_record *record, tw_error *error) {
    // The front has checked that the envelope is a batch for this device, and the next in sequence.
    const Tw__Envelope *envelope = tw_arena_decode(arena, &tw__envelope__descriptor,
                                                   lane->payload + record->payload_size, record->envelope_size, error);
    const Tw__Batch *batch = envelope ? envelope->batch : NULL;
    const Tw__Commands *list =
        batch ? tw_arena_decode(arena, &tw__commands__descriptor, batch->commands.data, batch->commands.len, error)
              : NULL;
    if (!list) {
        return false;
    }
    if (list->n_commands != batch->count || batch->count > TW_BATCH_COMMANDS) {
        return tw_fail(error, TW_INVALID, "a batch announces %" PRIu32 " commands and holds %zu; the limit is %d",
                       batch->count, list->n_commands, TW_BATCH_COMMANDS);
    }
    follow_tracing(lane, batch->tracing, record);
    for (size_t i = 0; i < list->n_commands; i++, lane->outbox.completed++) {
        if (tw_channel_is_ending(lane->channel)) {
            return tw_fail(error, TW_UNAVAILABLE, "the session has ended");
        }
        if (!(batch->tracing ? execute_traced : execute)(lane, list->commands[i], error)) {
            return tw_fail_within(error, "command %" PRIu64, lane->outbox.completed + 1);
        }
    }
    if (lane->payload_size) {
        return tw_fail(error, TW_INVALID, "no command takes the last %zu bytes of the payload", lane->payload_size);
    }
    if (!lane->engine->wait(lane->device, error)) {
        return false;
    }
    lane->outbox.credit += tw_cost(record->envelope_size, record->payload_size);
    return (batch->quiet ? tw_outbox_reply_if_awaited : tw_outbox_reply)(&lane->outbox, error);
}

static bool announce(tw_lane *lane, tw_error *error) {
    tw_vocabulary_message words;
    Tw__Ready ready = TW__READY__INIT;
    ready.device = lane->number;
    ready.name = (char *)lane->info->name;
    ready.description = (char *)lane->info->description;
    ready.ggml = (char *)tw_offer_ggml(lane->runner.offer)->ggml_version();
    ready.alignment = lane->info->alignment;
    ready.max_buffer = lane->info->max_buffer;
    ready.exact_sizes = lane->info->exact_sizes;
    tw_budget_measure(&lane->budget, &ready.free_bytes, &ready.total_bytes);
    tw_vocabulary_to_message(&ready, &words, &lane->vocabulary);
    if (!tw_outbox_reserve(&lane->outbox, error)) {
        return false;
    }
    tw_outbox_post(&lane->outbox, TW_TO_CLIENT, 0, &TW_ENVELOPE(READY, ready, &ready), 0);
    return true;
}

void tw_lane_serve(tw_lane *lane) {
    tw_error error;
    tw_arena arena = {0};
    tw_record record;
    tw_meter_start(&lane->budget.ledger->busy[lane->budget.seat][lane->number]);
    bool going = announce(lane, &error);
    while (going && (lane->payload = tw_lane_await(lane, TW_RING_BATCHES, &record, &error))) {
        lane->payload_size = record.payload_size;
        going = execute_batch(lane, &arena, &record, &error);
        tw_arena_reset(&arena);
        tw_lane_consume(lane, TW_RING_BATCHES, &record);
    }
    tw_arena_free(&arena);
    tw_error_prefix(&error, "%s", lane->info->name);
    tw_channel_leave_last_words(lane->channel, error.message);
}
