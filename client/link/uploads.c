#include "client/link/uploads.h"

#include <string.h>

#include "client/link/progress.h"
#include "core/memory.h"
#include "proto/convert.h"

#define SMALLEST_OFFER TW_KIB // below that, the bytes cost little more than their digest
#define UNSETTLED_CHUNKS 256
#define OFFERS_PER_BATCH 32 // so that verdicts come back in a steady flow
#define HASHES_PER_BATCH 2  // so that hashing does not keep the link idle

typedef struct {
    tw_item item;
    tw_request *request;
    uint64_t skip;
    size_t size;
    tw_digest digest;
    uint64_t sequence;
} chunk;

typedef struct {
    Tw__Chunk message;
    tw_region_message whole;
} chunk_message;

static Tw__Chunk *chunk_to_message(chunk_message *storage, const chunk *piece) {
    tw__chunk__init(&storage->message);
    storage->message.whole = tw_region_to_message(&storage->whole, &piece->request->upload.whole);
    storage->message.skip = piece->skip;
    storage->message.size = (uint32_t)piece->size;
    return &storage->message;
}

static void release(tw_stream *stream, tw_request *request) {
    if (--request->users == 0) {
        tw_stream_retire(stream, request);
    }
}

static void free_chunk(tw_stream *stream, chunk *piece) {
    release(stream, piece->request);
    free(piece);
}

static bool overlap(const chunk *a, const chunk *b) {
    const tw_region *first = &a->request->upload.whole;
    const tw_region *second = &b->request->upload.whole;
    const uint64_t a_start = first->tensor.offset + first->start + a->skip;
    const uint64_t b_start = second->tensor.offset + second->start + b->skip;
    return first->tensor.buffer == second->tensor.buffer && a_start < b_start + b->size && b_start < a_start + a->size;
}

static bool overlaps_any(const tw_list *chunks, const chunk *piece) {
    for (const tw_item *item = chunks->first; item; item = item->next) {
        if (overlap((const chunk *)item, piece)) {
            return true;
        }
    }
    return false;
}

// Adds a Write, if there is room for it.
static bool add_write(tw_batch *batch, const chunk *piece, const tw_digest *digest, bool *added, tw_error *error) {
    const tw_upload *upload = &piece->request->upload;
    uint8_t *room = batch->payload + batch->payload_size;
    const size_t room_size = TW_MIN(sizeof batch->payload - batch->payload_size, piece->size - 1);
    const size_t compressed_size =
        upload->is_mask ? tw_compress(batch->coder, room, room_size, piece->request->bytes, piece->size) : 0;

    chunk_message storage;
    Tw__Write write = TW__WRITE__INIT;
    write.chunk = chunk_to_message(&storage, piece);
    write.encoding = compressed_size ? TW__ENCODING__ENCODING_ZSTD : TW__ENCODING__ENCODING_RAW;
    write.payload_size = (uint32_t)(compressed_size ? compressed_size : piece->size);
    write.digest = (ProtobufCBinaryData){digest ? TW_DIGEST_BYTES : 0, (uint8_t *)digest};
    *added = tw_batch_has_room(batch, write.payload_size);
    if (!*added) {
        return true;
    }
    if (upload->source.file && !tw_model_file_read(&upload->source, piece->skip, room, piece->size, error)) {
        return false;
    }
    if (!upload->source.file && !compressed_size) {
        memcpy(room, piece->request->bytes, piece->size);
    }
    tw_batch_add(batch, &TW_COMMAND(WRITE, write, &write), write.payload_size);
    batch->stream->weights_in_flight += upload->is_weights ? piece->size : 0;
    return true;
}

static bool find_digest(tw_batch *batch, chunk *piece, tw_error *error) {
    const tw_file_range *source = &piece->request->upload.source;
    if (source->file && tw_model_file_recall(source, piece->skip, piece->size, &piece->digest)) {
        return true;
    }
    batch->chunks_hashed++;
    batch->stream->link->counts.bytes_hashed += piece->size;
    if (!source->file) {
        return tw_digest_compute(&piece->digest, piece->request->bytes, piece->size, error);
    }
    if (!tw_model_file_read(source, piece->skip, batch->scratch, piece->size, error) ||
        !tw_digest_compute(&piece->digest, batch->scratch, piece->size, error)) {
        return false;
    }
    tw_model_file_remember(source, piece->skip, piece->size, &piece->digest);
    return true;
}

static bool add_offer(tw_batch *batch, chunk *piece, bool *added, tw_error *error) {
    tw_stream *stream = batch->stream;
    *added = stream->offered.count + stream->missed.count < UNSETTLED_CHUNKS && batch->offers < OFFERS_PER_BATCH &&
             batch->chunks_hashed < HASHES_PER_BATCH && tw_batch_has_room(batch, 0);
    if (!*added) {
        return true;
    }
    if (!find_digest(batch, piece, error)) {
        return false;
    }
    chunk *kept = tw_new(chunk);
    if (!kept) {
        return tw_fail_memory(error);
    }
    tw_upload *upload = &piece->request->upload;
    chunk_message storage;
    Tw__Load load = TW__LOAD__INIT;
    load.chunk = chunk_to_message(&storage, piece);
    load.digest = (ProtobufCBinaryData){TW_DIGEST_BYTES, piece->digest.bytes};
    load.file_size = upload->source.file ? tw_model_file_size(upload->source.file) : 0;
    *kept = *piece;
    kept->sequence = tw_batch_add(batch, &TW_COMMAND(LOAD, load, &load), 0);
    tw_list_push(&stream->offered, &kept->item);
    piece->request->users++;
    batch->offers++;
    return true;
}

bool tw_uploads_add_chunk(tw_batch *batch, bool *added, tw_error *error) {
    tw_stream *stream = batch->stream;
    tw_request *request = tw_list_first(&stream->unsent);
    tw_upload *upload = &request->upload;
    chunk piece = {
        .request = request, .skip = request->next, .size = TW_MIN(upload->end - request->next, TW_CHUNK_BYTES)};
    *added = false;
    if (overlaps_any(&stream->offered, &piece) || overlaps_any(&stream->missed, &piece)) {
        return true;
    }
    const bool offer = upload->is_weights && stream->link->keeps_weights && piece.size >= SMALLEST_OFFER;
    if (offer ? !add_offer(batch, &piece, added, error) : !add_write(batch, &piece, NULL, added, error)) {
        return false;
    }
    request->next += *added ? piece.size : 0;
    if (request->next == upload->end) {
        release(stream, tw_list_pop(&stream->unsent));
    }
    return true;
}

bool tw_uploads_add_missed(tw_batch *batch, tw_error *error) {
    tw_stream *stream = batch->stream;
    for (bool added = true; added && stream->missed.count;) {
        const chunk *piece = tw_list_first(&stream->missed);
        if (!add_write(batch, piece, &piece->digest, &added, error)) {
            return false;
        }
        if (added) {
            free_chunk(stream, tw_list_pop(&stream->missed));
        }
    }
    return true;
}

void tw_uploads_settle(tw_stream *stream, uint64_t sequence) {
    for (const chunk *piece; (piece = tw_list_first(&stream->offered)) && piece->sequence <= sequence;) {
        tw_progress_advance(stream->link, piece->size, true);
        free_chunk(stream, tw_list_pop(&stream->offered));
    }
}

bool tw_uploads_miss(tw_stream *stream, uint64_t sequence) {
    tw_uploads_settle(stream, sequence - 1);
    const chunk *piece = tw_list_first(&stream->offered);
    if (!piece || piece->sequence != sequence) {
        return false;
    }
    tw_list_push(&stream->missed, tw_list_pop(&stream->offered));
    return true;
}

void tw_uploads_abandon(tw_stream *stream) {
    tw_list_move(&stream->offered, &stream->missed);
    while (stream->offered.count) {
        free_chunk(stream, tw_list_pop(&stream->offered));
    }
}
