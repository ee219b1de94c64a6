#include "client/link/batch.h"

#include <string.h>

#include "client/link/trace.h"
#include "client/link/uploads.h"

#define USUAL_COMMAND_BYTES TW_KIB
#define UNACKNOWLEDGED_BYTES TW_MIB // small beside both windows, so nobody ever waits for these

static bool fits(const tw_batch *batch, size_t command_size, size_t payload_size) {
    return batch->count < TW_BATCH_COMMANDS && command_size <= sizeof batch->commands - batch->commands_size &&
           payload_size <= sizeof batch->payload - batch->payload_size;
}

bool tw_batch_has_room(const tw_batch *batch, size_t payload_size) {
    return fits(batch, USUAL_COMMAND_BYTES, payload_size);
}

static uint64_t count_in(tw_batch *batch, size_t command_size, size_t payload_size) {
    batch->commands_size += command_size;
    batch->payload_size += payload_size;
    batch->count++;
    return ++batch->stream->last_sequence;
}

uint64_t tw_batch_add(tw_batch *batch, const Tw__Command *command, size_t payload_size) {
    Tw__Commands list = TW__COMMANDS__INIT;
    list.n_commands = 1;
    list.commands = (Tw__Command **)&command;
    return count_in(batch, tw__commands__pack(&list, batch->commands + batch->commands_size), payload_size);
}

// Returns whether the first unsent request went in.
static bool add_request(tw_batch *batch) {
    tw_stream *stream = batch->stream;
    tw_request *request = tw_list_first(&stream->unsent);
    if (tw_uploads_unsettled(stream) || !fits(batch, request->command_size, request->payload_size)) {
        return false;
    }
    memcpy(batch->commands + batch->commands_size, request->bytes, request->command_size);
    memcpy(batch->payload + batch->payload_size, request->bytes + request->command_size, request->payload_size);
    request->sequence = count_in(batch, request->command_size, request->payload_size);
    stream->cost_unacknowledged += request->kind == TW_REQUEST_RECEIVE ? request->delivery_cost : 0;
    tw_list_pop(&stream->unsent);
    const bool reads = request->kind == TW_REQUEST_READ || request->kind == TW_REQUEST_FETCH;
    tw_list *awaiting = request->kind == TW_REQUEST_QUESTION  ? &stream->questions
                        : reads                               ? &stream->reads
                        : request->kind == TW_REQUEST_RECEIVE ? &stream->receives
                                                              : NULL;
    if (awaiting) {
        tw_list_push(awaiting, &request->item);
    } else {
        tw_stream_retire(stream, request);
    }
    return true;
}

bool tw_batch_fill(tw_batch *batch, tw_error *error) {
    tw_stream *stream = batch->stream;
    batch->count = batch->offers = batch->chunks_hashed = 0;
    batch->commands_size = batch->payload_size = 0;
    if (stream->cost_sent - stream->credit >= TW_WINDOW_BYTES) {
        return true;
    }
    for (bool added = true; added && stream->unsent.count;) {
        if (((tw_request *)tw_list_first(&stream->unsent))->kind != TW_REQUEST_UPLOAD) {
            added = add_request(batch);
        } else if (!tw_uploads_add_chunk(batch, &added, error)) {
            return false;
        }
    }
    // Offers went first, so that the worker's verdicts are back before the link runs dry.
    return tw_uploads_add_missed(batch, error);
}

size_t tw_batch_seal(tw_batch *batch, uint8_t envelope[TW_ENVELOPE_BYTES]) {
    tw_stream *stream = batch->stream;
    Tw__Tracing tracing = TW__TRACING__INIT;
    tracing.sent = tw_now();
    tracing.clock_offset = stream->link->clock_offset;
    Tw__Batch message = TW__BATCH__INIT;
    message.device = stream->device;
    message.sequence = stream->last_sequence + 1 - batch->count;
    message.count = batch->count;
    message.commands = (ProtobufCBinaryData){batch->commands_size, batch->commands};
    message.received = stream->link->session ? tw_receipts_acknowledge(&stream->link->receipts).received : 0;
    message.tracing = tw_trace_is_on() ? &tracing : NULL;
    // A worker in the middle of a token's path has nothing to say, and saying it would delay the activations.
    stream->cost_unacknowledged += tw_cost(batch->commands_size, batch->payload_size);
    message.quiet = !message.tracing && !batch->offers && !stream->weights_in_flight &&
                    stream->cost_unacknowledged < UNACKNOWLEDGED_BYTES;
    stream->cost_unacknowledged = message.quiet ? stream->cost_unacknowledged : 0;
    const size_t size = tw__envelope__pack(&TW_ENVELOPE(BATCH, batch, &message), envelope);
    stream->cost_sent += tw_cost(size, batch->payload_size);
    return size;
}
