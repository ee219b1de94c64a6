#include "client/link/stream.h"

#include <string.h>

#include "client/link/progress.h"
#include "client/link/reads.h"
#include "client/link/uploads.h"
#include "client/recovery/recovery.h"
#include "core/memory.h"
#include "proto/encoding.h"

#define QUEUE_BYTES (32 * TW_MIB) // of requests that the pump is not done with

// Looking for a file mapping costs tens of microseconds, which the many small writes of a restored state need not pay.
#define MAPPING_WORTH_A_LOOK (64 * TW_KIB)

tw_stream *tw_stream_new(tw_link *link, uint32_t device) {
    tw_stream *stream = tw_new(tw_stream);
    if (stream) {
        stream->link = link;
        stream->device = device;
    }
    return stream;
}

tw_request *tw_request_new(tw_stream *stream, tw_request_kind kind, const Tw__Command *command, size_t payload_size) {
    // Lists of one command each add up to one list when they are put end to end.
    Tw__Commands list = TW__COMMANDS__INIT;
    list.n_commands = command != NULL;
    list.commands = (Tw__Command **)&command;
    const size_t command_size = tw__commands__get_packed_size(&list);
    tw_request *request = tw_alloc(sizeof *request + command_size + payload_size);
    if (!request) {
        tw_link_fail_for_memory(stream->link);
        return NULL;
    }
    *request = (tw_request){.kind = kind, .holders = 1, .command_size = command_size, .payload_size = payload_size};
    tw__commands__pack(&list, request->bytes);
    return request;
}

tw_request *tw_request_new_upload(tw_stream *stream, const tw_upload *upload) {
    tw_request *request =
        tw_request_new(stream, TW_REQUEST_UPLOAD, NULL, upload->source.file ? 0 : upload->end - upload->first);
    if (request) {
        request->upload = *upload;
        request->next = upload->first;
        request->users = 1;
        tw_model_file_hold(upload->source.file);
    }
    return request;
}

void tw_request_release(tw_request *request) {
    if (--request->holders == 0) {
        tw_model_file_release(request->kind == TW_REQUEST_UPLOAD ? request->upload.source.file : NULL);
        free(request);
    }
}

typedef struct {
    uint64_t ticket;
    uint64_t must_be_freed;
    bool is_full;
} place_in_queue;

static place_in_queue enqueue(tw_stream *stream, tw_request *request, bool takes_ticket) {
    tw_link *link = stream->link;
    const uint64_t upload_size = request->kind == TW_REQUEST_UPLOAD ? request->upload.end - request->upload.first : 0;
    if (upload_size && request->upload.is_weights) {
        tw_progress_expect(link, upload_size);
    }
    pthread_mutex_lock(&link->lock);
    place_in_queue place = {.ticket = stream->reads_queued += takes_ticket};
    if (link->failed) {
        pthread_mutex_unlock(&link->lock);
        tw_request_release(request);
        return place;
    }
    tw_list_push(&stream->held, &request->item);
    stream->bytes_queued += tw_request_memory(request);
    stream->held_bytes += upload_size;
    stream->held_runs += request->kind == TW_REQUEST_RUN;
    // A second run means that the program has gone on to its next micro-batch.
    const bool fills_a_message = stream->held_bytes >= TW_CHUNK_BYTES || stream->held_runs > 1;
    place.must_be_freed = stream->bytes_queued - TW_MIN(stream->bytes_queued, QUEUE_BYTES);
    place.is_full = stream->bytes_freed < place.must_be_freed;
    tw_link_hold(link);
    pthread_mutex_unlock(&link->lock);
    if (fills_a_message) {
        tw_links_flush();
    }
    return place;
}

uint64_t tw_stream_queue(tw_stream *stream, tw_request *request) {
    tw_recovery_enter();
    tw_recovery_record(stream, request);
    const place_in_queue place = enqueue(stream, request, request->kind == TW_REQUEST_READ);
    tw_recovery_leave();
    tw_error kept_by_the_link;
    return !place.is_full || tw_link_wait(stream->link, &stream->bytes_freed, place.must_be_freed, &kept_by_the_link)
               ? place.ticket
               : TW_LOST_READ;
}

uint64_t tw_stream_push(tw_stream *stream, tw_request *request) {
    return enqueue(stream, request, false).must_be_freed;
}

void tw_stream_release_held(tw_stream *stream) {
    tw_list_move(&stream->released, &stream->held);
    stream->held_bytes = stream->held_runs = 0;
}

void tw_stream_retire(tw_stream *stream, tw_request *request) {
    pthread_mutex_lock(&stream->link->lock);
    const bool awaited = stream->bytes_queued - stream->bytes_freed > QUEUE_BYTES;
    stream->bytes_freed += tw_request_memory(request);
    pthread_mutex_unlock(&stream->link->lock);
    if (awaited) {
        pthread_cond_broadcast(&stream->link->changed);
    }
    tw_request_release(request);
}

void tw_stream_empty(tw_stream *stream, tw_list *owed) {
    tw_link *link = stream->link;
    tw_uploads_abandon(stream);
    tw_list all = {0};
    tw_list *lists[] = {&stream->questions, &stream->reads, &stream->receives, &stream->unsent, &stream->released};
    pthread_mutex_lock(&link->lock);
    tw_stream_release_held(stream);
    for (size_t i = 0; i < TW_COUNT(lists); i++) {
        tw_list_move(&all, lists[i]);
    }
    for (tw_request *request; (request = tw_list_pop(&all));) {
        stream->bytes_freed += tw_request_memory(request);
        stream->deliveries_done += request->kind == TW_REQUEST_RECEIVE ? request->delivery_cost : 0;
        if (owed && request->serial && (request->kind == TW_REQUEST_READ || request->kind == TW_REQUEST_QUESTION)) {
            tw_list_push(owed, &request->item);
        } else {
            tw_request_release(request);
        }
    }
    stream->announced = 0;
    pthread_mutex_unlock(&link->lock);
    pthread_cond_broadcast(&link->changed);
    stream->weights_in_flight = stream->last_sequence = 0;
    stream->cost_sent = stream->cost_unacknowledged = stream->credit = 0;
}

tw_tensor tw_stream_whole_buffer(const tw_stream *stream, uint32_t buffer, uint64_t size, uint32_t usage) {
    tw_tensor tensor;
    tw_tensor_init(&tensor);
    tensor.buffer = buffer;
    tensor.usage = usage;
    // The native engines of the first release have no type of one byte. ggml pads its buffers to an even size.
    const tw_vocabulary *vocabulary = &stream->info.vocabulary;
    const int bytes = tw_vocabulary_find_type(vocabulary, "i8");
    const bool has_bytes = bytes >= 0 && vocabulary->types[bytes].block_elements;
    const uint64_t width = has_bytes ? 1 : 2;
    tensor.type = (uint32_t)(has_bytes ? bytes : tw_vocabulary_find_type(vocabulary, "f16"));
    for (size_t dim = 0; dim < TW_MAX_DIMS; dim++) {
        tensor.ne[dim] = dim == 0 ? (int64_t)(size / width) : 1;
        tensor.nb[dim] = dim == 0 ? width : size;
    }
    return tensor;
}

void tw_stream_reset_buffer(tw_stream *stream, uint32_t buffer) {
    Tw__Release release = TW__RELEASE__INIT;
    release.buffer = buffer;
    tw_request *request = tw_recovery_is_on()
                              ? tw_request_new(stream, TW_REQUEST_RESET, &TW_COMMAND(RELEASE, release, &release), 0)
                              : NULL;
    if (request) {
        tw_recovery_enter();
        tw_recovery_record(stream, request);
        tw_recovery_leave();
        tw_request_release(request);
    }
}

void tw_stream_command(tw_stream *stream, const Tw__Command *command, const void *payload, size_t payload_size) {
    const tw_request_kind kind = command->body_case == TW__COMMAND__BODY_RUN ? TW_REQUEST_RUN : TW_REQUEST_COMMAND;
    tw_request *request = tw_request_new(stream, kind, command, payload_size);
    if (request) {
        if (payload_size) {
            memcpy(request->bytes + request->command_size, payload, payload_size);
        }
        tw_stream_queue(stream, request);
    }
}

bool tw_stream_ask(tw_stream *stream, const Tw__Command *command, tw_answer *answer, tw_error *error) {
    *answer = (tw_answer){0};
    tw_request *request = tw_request_new(stream, TW_REQUEST_QUESTION, command, 0);
    if (request) {
        request->answer = answer;
        request->allocates = command->body_case == TW__COMMAND__BODY_ALLOCATE;
        tw_stream_queue(stream, request);
    }
    stream->link->counts.waits++;
    return tw_link_wait(stream->link, &answer->arrived, 1, error);
}

static void gather(uint8_t *chunk, const uint8_t *data, const tw_upload *upload) {
    for (uint64_t at = upload->first; at < upload->end;) {
        uint64_t size = upload->end - at;
        const uint64_t offset = tw_locate_run(&upload->source, at, &size);
        memcpy(chunk + (at - upload->first), data + offset, size);
        at += size;
    }
}

void tw_stream_write(tw_stream *stream, const tw_region *region, const void *data, size_t rows, size_t stride) {
    const uint32_t usage = region->tensor.usage;
    tw_upload upload = {.whole = *region, .source = {.row_size = region->size / rows, .stride = stride}};
    if (usage == TW_USAGE_WEIGHTS || (usage == TW_USAGE_ANY && region->size >= MAPPING_WORTH_A_LOOK)) {
        upload.source.file =
            tw_model_file_behind(data, (rows - 1) * stride + upload.source.row_size, &upload.source.offset);
    }
    upload.is_weights = usage == TW_USAGE_WEIGHTS || upload.source.file;
    upload.is_mask = !upload.is_weights && rows == 1 && tw_looks_like_mask(region->tensor.name, data, region->size);
    for (; upload.first < region->size; upload.first = upload.end) {
        upload.end = upload.source.file ? region->size : TW_MIN(upload.first + TW_CHUNK_BYTES, region->size);
        tw_request *request = tw_request_new_upload(stream, &upload);
        if (!request) {
            break;
        }
        if (!upload.source.file) {
            gather(request->bytes, data, &upload);
        }
        tw_stream_queue(stream, request);
    }
    tw_model_file_release(upload.source.file);
}
