#include "worker/executor/chunks.h"

#include <string.h>

#define MAX_PARTIAL_WRITES 1024

typedef struct {
    tw_item item;
    tw_region whole;
    uint64_t received;
    uint8_t bytes[];
} partial_write;

static bool must_be_whole(const tw_device_queue *queue, const tw_region *region) {
    return queue->info->whole_writes && region->size > TW_CHUNK_BYTES &&
           (region->tensor.usage == TW_USAGE_WEIGHTS ||
            queue->vocabulary.types[region->tensor.type].block_elements > 1);
}

static tw_region part_of(const tw_region *whole, uint64_t skip, size_t size) {
    return (tw_region){whole->tensor, whole->start + skip, size};
}

static partial_write *find_or_start(tw_device_queue *queue, const tw_region *whole, tw_error *error) {
    for (tw_item *item = queue->partial_writes.first; item; item = item->next) {
        if (memcmp(&((partial_write *)item)->whole, whole, sizeof *whole) == 0) {
            return (partial_write *)item;
        }
    }
    // Honest writes never overlap, so together they fit in the client's buffers.
    if (queue->partial_writes.count == MAX_PARTIAL_WRITES ||
        queue->partial_bytes + whole->size >
            queue->budget.usage_table->held[queue->budget.client_slot][queue->budget.device]) {
        tw_error_set(error, TW_EXHAUSTED, "too many writes are unfinished");
        return NULL;
    }
    partial_write *write = tw_alloc_zeroed(1, sizeof *write + whole->size);
    if (!write) {
        (void)tw_fail_memory(error);
        return NULL;
    }
    write->whole = *whole;
    queue->partial_bytes += whole->size;
    tw_list_push(&queue->partial_writes, &write->item);
    return write;
}

static void drop(tw_device_queue *queue, partial_write *write) {
    tw_list_remove(&queue->partial_writes, &write->item);
    queue->partial_bytes -= write->whole.size;
    free(write);
}

bool tw_write_chunk(tw_device_queue *queue, const tw_region *whole, uint64_t skip, const void *data, size_t size,
                    tw_error *error) {
    tw_buffer *buffer = queue->buffers[whole->tensor.buffer];
    if (!must_be_whole(queue, whole)) {
        const tw_region part = part_of(whole, skip, size);
        return queue->engine->write(queue->device, buffer, &part, data, error);
    }
    partial_write *write = find_or_start(queue, whole, error);
    if (!write) {
        return false;
    }
    memcpy(write->bytes + skip, data, size);
    write->received += size;
    if (write->received < whole->size) {
        return true;
    }
    const bool written = queue->engine->write(queue->device, buffer, whole, write->bytes, error);
    drop(queue, write);
    return written;
}

const uint8_t *tw_decode_chunk(tw_device_queue *queue, size_t size, Tw__Encoding encoding, const uint8_t *encoded,
                               size_t encoded_size, tw_error *error) {
    if (encoding == TW__ENCODING__ENCODING_RAW && encoded_size == size) {
        return encoded;
    }
    return tw_decode(&queue->coder, encoding, queue->scratch, size, encoded, encoded_size, error) ? queue->scratch
                                                                                                  : NULL;
}

void tw_drop_partial_writes(tw_device_queue *queue, uint64_t buffer) {
    for (tw_item *item = queue->partial_writes.first, *next; item; item = next) {
        next = item->next;
        if (buffer == TW_NO_BUFFER || ((partial_write *)item)->whole.tensor.buffer == buffer) {
            drop(queue, (partial_write *)item);
        }
    }
}

bool tw_read_chunk(tw_device_queue *queue, tw_chunk_reader *reader, void *data, tw_error *error) {
    const tw_region part = part_of(&reader->region, reader->done, tw_next_chunk_size(reader));
    tw_buffer *buffer = queue->buffers[part.tensor.buffer];
    if (reader->done == 0 && must_be_whole(queue, &reader->region)) {
        if (!(reader->gathered = tw_alloc(reader->region.size))) {
            return tw_fail_memory(error);
        }
        if (!queue->engine->read(queue->device, buffer, &reader->region, reader->gathered, error)) {
            return false;
        }
    }
    if (reader->gathered) {
        memcpy(data, reader->gathered + reader->done, part.size);
    } else if (!queue->engine->read(queue->device, buffer, &part, data, error)) {
        return false;
    }
    reader->done += part.size;
    return true;
}
