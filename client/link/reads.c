#include "client/link/reads.h"

#include <string.h>

#include "core/memory.h"
#include "proto/convert.h"

typedef struct {
    tw_item item;
    uint64_t ticket;
    void *into;
    size_t size;
    uint8_t bytes[];
} early_bytes;

tw_reader *tw_reader_open(tw_stream *stream) {
    pthread_mutex_lock(&stream->link->lock);
    tw_reader *reader = tw_list_pop(&stream->spare_readers);
    pthread_mutex_unlock(&stream->link->lock);
    return reader ? reader : tw_new(tw_reader);
}

void tw_reader_close(tw_stream *stream, tw_reader *reader) {
    pthread_mutex_lock(&stream->link->lock);
    reader->abandoned = stream->reads_queued;
    reader->awaited = 0;
    while (reader->set_aside.count) {
        free(tw_list_pop(&reader->set_aside));
    }
    tw_list_push(&stream->spare_readers, &reader->item);
    pthread_mutex_unlock(&stream->link->lock);
}

uint64_t tw_stream_read(tw_stream *stream, tw_reader *reader, const tw_region *region, void *into) {
    tw_region_message storage;
    Tw__Read read = TW__READ__INIT;
    read.region = tw_region_to_message(&storage, region);
    tw_request *request = tw_request_new(stream, TW_REQUEST_READ, &TW_COMMAND(READ, read, &read), 0);
    if (!request) {
        return TW_LOST_READ;
    }
    request->read.reader = reader;
    request->read.into = into;
    request->read.left = request->read.size = region->size;
    return tw_stream_queue(stream, request);
}

static void hand_over(tw_reader *reader, uint64_t ticket) {
    reader->awaited = TW_MAX(reader->awaited, ticket);
    for (early_bytes *early; (early = tw_list_first(&reader->set_aside)) && early->ticket <= ticket;) {
        memcpy(early->into, early->bytes, early->size);
        free(tw_list_pop(&reader->set_aside));
    }
}

bool tw_stream_await_read(tw_stream *stream, tw_reader *reader, uint64_t ticket, tw_error *error) {
    pthread_mutex_lock(&stream->link->lock);
    if (reader) {
        hand_over(reader, ticket);
    }
    if (ticket > stream->reads_awaited) {
        stream->reads_awaited = ticket;
        stream->link->counts.waits++;
    }
    pthread_mutex_unlock(&stream->link->lock);
    return tw_link_wait(stream->link, &stream->reads_done, ticket, error);
}

static bool place(const tw_request *request, uint64_t ticket, const uint8_t *bytes, size_t size) {
    tw_reader *reader = request->read.reader;
    if (reader && ticket <= reader->abandoned) {
        return true;
    }
    if (!reader || ticket <= reader->awaited) {
        memcpy(request->read.into, bytes, size);
        return true;
    }
    early_bytes *early = tw_alloc(sizeof *early + size);
    if (early) {
        *early = (early_bytes){.ticket = ticket, .into = request->read.into, .size = size};
        memcpy(early->bytes, bytes, size);
        tw_list_push(&reader->set_aside, &early->item);
    }
    return early != NULL;
}

bool tw_read_take(tw_stream *stream, tw_request *request, const uint8_t *bytes, size_t size, tw_error *error) {
    request->read.left -= size;
    pthread_mutex_lock(&stream->link->lock);
    const bool failed = stream->link->failed;
    const bool placed = !failed && place(request, stream->reads_done + 1, bytes, size);
    stream->reads_done += placed && request->read.left == 0;
    pthread_mutex_unlock(&stream->link->lock);
    request->read.into += size;
    return placed || failed || tw_fail_memory(error);
}
