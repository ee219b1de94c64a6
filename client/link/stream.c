#include "client/link/stream.h"

#include <string.h>

#include "client/link/progress.h"
#include "client/link/reads.h"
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
    *request = (tw_request){.kind = kind, .command_size = command_size, .payload_size = payload_size};
    tw__commands__pack(&list, request->bytes);
    return request;
}

static void free_request(tw_request *request) {
    if (request->kind == TW_REQUEST_UPLOAD) {
        tw_model_file_release(request->upload.source.file);
    }
    free(request);
}

uint64_t tw_stream_queue(tw_stream *stream, tw_request *request) {
    tw_link *link = stream->link;
    pthread_mutex_lock(&link->lock);
    const uint64_t ticket = stream->reads_queued += request->kind == TW_REQUEST_READ;
    if (link->failed) {
        pthread_mutex_unlock(&link->lock);
        free_request(request);
        return ticket;
    }
    tw_list_push(&stream->held, &request->item);
    stream->bytes_queued += tw_request_memory(request);
    stream->held_bytes += request->kind == TW_REQUEST_UPLOAD ? request->upload.end - request->upload.next : 0;
    stream->held_runs += request->kind == TW_REQUEST_RUN;
    // A second run means that the program has gone on to its next micro-batch.
    const bool fills_a_message = stream->held_bytes >= TW_CHUNK_BYTES || stream->held_runs > 1;
    const uint64_t must_be_freed = stream->bytes_queued - TW_MIN(stream->bytes_queued, QUEUE_BYTES);
    const bool full = stream->bytes_freed < must_be_freed;
    tw_link_hold(link);
    pthread_mutex_unlock(&link->lock);

    tw_error kept_by_the_link;
    if (fills_a_message) {
        tw_links_flush();
    }
    return !full || tw_link_wait(link, &stream->bytes_freed, must_be_freed, &kept_by_the_link) ? ticket : TW_LOST_READ;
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
    free_request(request);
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
        tw_stream_queue(stream, request);
    }
    stream->link->counts.waits++;
    return tw_link_wait(stream->link, &answer->arrived, 1, error);
}

static void gather(uint8_t *chunk, const uint8_t *data, const tw_upload *upload) {
    for (uint64_t at = upload->next; at < upload->end;) {
        uint64_t size = upload->end - at;
        const uint64_t offset = tw_locate_run(&upload->source, at, &size);
        memcpy(chunk + (at - upload->next), data + offset, size);
        at += size;
    }
}

void tw_stream_write(tw_stream *stream, const tw_region *region, const void *data, size_t rows, size_t stride) {
    const uint32_t usage = region->tensor.usage;
    tw_upload upload = {.whole = *region, .source = {.row_size = region->size / rows, .stride = stride}, .users = 1};
    if (usage == TW_USAGE_WEIGHTS || (usage == TW_USAGE_ANY && region->size >= MAPPING_WORTH_A_LOOK)) {
        upload.source.file =
            tw_model_file_behind(data, (rows - 1) * stride + upload.source.row_size, &upload.source.offset);
    }
    upload.is_weights = usage == TW_USAGE_WEIGHTS || upload.source.file;
    upload.is_mask = !upload.is_weights && rows == 1 && tw_looks_like_mask(region->tensor.name, data, region->size);
    if (upload.is_weights) {
        tw_progress_expect(stream->link, region->size);
    }
    for (; upload.next < region->size; upload.next = upload.end) {
        upload.end = upload.source.file ? region->size : TW_MIN(upload.next + TW_CHUNK_BYTES, region->size);
        tw_request *request =
            tw_request_new(stream, TW_REQUEST_UPLOAD, NULL, upload.source.file ? 0 : upload.end - upload.next);
        if (!request) {
            tw_model_file_release(upload.source.file);
            return;
        }
        request->upload = upload;
        if (!upload.source.file) {
            gather(request->bytes, data, &upload);
        }
        tw_stream_queue(stream, request);
    }
}
