#include "client/session/uploads.h"

#include <string.h>

#include "client/weights/progress.h"
#include "core/memory.h"
#include "proto/convert.h"
#include "proto/encoding.h"

#define SMALLEST_OFFER TW_KIB // below that, the bytes cost little more than their digest
#define UNSETTLED_CHUNKS 256
#define OFFERS_PER_BATCH 32 // so that the answers come back in a steady flow
#define HASHES_PER_BATCH 2  // so that hashing does not keep the link idle

typedef struct {
    tw_item item;
    tw_request *request;
    uint64_t skip;
    size_t size;
    tw_digest digest;
    uint64_t sequence;
} chunk;

struct tw_uploads {
    tw_queue *queue;
    uint32_t worker;
    tw_counts *counts;

    tw_list offered;
    tw_list missed;
    uint64_t weights_in_flight;
    uint32_t offers_in_batch;
    uint32_t hashes_in_batch;

    tw_coder coder;
    uint8_t *scratch; // one chunk
};

tw_uploads *tw_uploads_new(tw_queue *queue, uint32_t worker, tw_counts *counts) {
    tw_uploads *self = tw_new(tw_uploads);
    if (self) {
        *self = (tw_uploads){.queue = queue, .worker = worker, .counts = counts};
    }
    return self;
}

void tw_uploads_free(tw_uploads *self) {
    if (self) {
        tw_coder_free(&self->coder);
        free(self->scratch);
        free(self);
    }
}

bool tw_uploads_are_unsettled(const tw_uploads *self) {
    return self->offered.count || self->missed.count;
}

bool tw_uploads_have_missed(const tw_uploads *self) {
    return self->missed.count;
}

void tw_uploads_begin_batch(tw_uploads *self) {
    self->offers_in_batch = self->hashes_in_batch = 0;
}

bool tw_uploads_want_reply(const tw_uploads *self) {
    return self->offers_in_batch || self->weights_in_flight;
}

void tw_uploads_note_credit(tw_uploads *self, uint64_t cost) {
    const uint64_t arrived = TW_MIN(self->weights_in_flight, cost);
    if (arrived) {
        self->weights_in_flight -= arrived;
        tw_progress_advance(self->worker, arrived, false);
    }
}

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

static void release(tw_uploads *self, tw_request *request) {
    if (--request->users == 0) {
        tw_queue_retire(self->queue, request);
        tw_request_release(request);
    }
}

static void free_chunk(tw_uploads *self, chunk *piece) {
    release(self, piece->request);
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
static bool add_write(tw_uploads *self, tw_batch *batch, const chunk *piece, const tw_digest *digest, bool *added,
                      tw_error *error) {
    const tw_upload *upload = &piece->request->upload;
    size_t room_size;
    uint8_t *room = tw_batch_free_payload(batch, &room_size);
    room_size = TW_MIN(room_size, piece->size - 1);
    const size_t compressed_size =
        upload->is_mask ? tw_compress(&self->coder, room, room_size, piece->request->bytes, piece->size) : 0;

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
    self->weights_in_flight += upload->is_weights ? piece->size : 0;
    return true;
}

static bool find_digest(tw_uploads *self, chunk *piece, tw_error *error) {
    const tw_file_range *source = &piece->request->upload.source;
    if (source->file && tw_model_file_recall(source, piece->skip, piece->size, &piece->digest)) {
        return true;
    }
    self->hashes_in_batch++;
    self->counts->bytes_hashed += piece->size;
    if (!source->file) {
        return tw_digest_compute(&piece->digest, piece->request->bytes, piece->size, error);
    }
    return (self->scratch || (self->scratch = tw_alloc(TW_CHUNK_BYTES)) || tw_fail_memory(error)) &&
           tw_model_file_digest(source, piece->skip, self->scratch, piece->size, &piece->digest, error);
}

static bool add_offer(tw_uploads *self, tw_batch *batch, chunk *piece, bool *added, tw_error *error) {
    *added = self->offered.count + self->missed.count < UNSETTLED_CHUNKS && self->offers_in_batch < OFFERS_PER_BATCH &&
             self->hashes_in_batch < HASHES_PER_BATCH && tw_batch_has_room(batch, 0);
    if (!*added) {
        return true;
    }
    if (!find_digest(self, piece, error)) {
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
    tw_list_push(&self->offered, &kept->item);
    piece->request->users++;
    self->offers_in_batch++;
    return true;
}

bool tw_uploads_add_chunk(tw_uploads *self, tw_batch *batch, tw_list *unsent, bool worker_has_cache, bool *added,
                          tw_error *error) {
    tw_request *request = tw_list_first(unsent);
    tw_upload *upload = &request->upload;
    chunk piece = {
        .request = request, .skip = request->next, .size = TW_MIN(upload->end - request->next, TW_CHUNK_BYTES)};
    *added = false;
    if (overlaps_any(&self->offered, &piece) || overlaps_any(&self->missed, &piece)) {
        return true;
    }
    const bool offer = upload->is_weights && worker_has_cache && piece.size >= SMALLEST_OFFER;
    if (offer ? !add_offer(self, batch, &piece, added, error) : !add_write(self, batch, &piece, NULL, added, error)) {
        return false;
    }
    request->next += *added ? piece.size : 0;
    if (request->next == upload->end) {
        release(self, tw_list_pop(unsent));
    }
    return true;
}

bool tw_uploads_add_missed(tw_uploads *self, tw_batch *batch, tw_error *error) {
    for (bool added = true; added && self->missed.count;) {
        const chunk *piece = tw_list_first(&self->missed);
        if (!add_write(self, batch, piece, &piece->digest, &added, error)) {
            return false;
        }
        if (added) {
            free_chunk(self, tw_list_pop(&self->missed));
        }
    }
    return true;
}

void tw_uploads_settle(tw_uploads *self, uint64_t sequence) {
    for (const chunk *piece; (piece = tw_list_first(&self->offered)) && piece->sequence <= sequence;) {
        tw_progress_advance(self->worker, piece->size, true);
        free_chunk(self, tw_list_pop(&self->offered));
    }
}

bool tw_uploads_miss(tw_uploads *self, uint64_t sequence) {
    tw_uploads_settle(self, sequence - 1);
    const chunk *piece = tw_list_first(&self->offered);
    if (!piece || piece->sequence != sequence) {
        return false;
    }
    tw_list_push(&self->missed, tw_list_pop(&self->offered));
    return true;
}

void tw_uploads_reset(tw_uploads *self) {
    self->weights_in_flight = 0;
    tw_list_move(&self->offered, &self->missed);
    while (self->offered.count) {
        free_chunk(self, tw_list_pop(&self->offered));
    }
}
