// Moves a region to or from the device a chunk at a time, gathering the chunks for devices that need it whole.
#pragma once

#include "worker/executor/device_queue.h"

// Writes `size` bytes at `skip` within `whole`. The chunks of a region may come in any order.
TW_MUST_CHECK bool tw_write_chunk(tw_device_queue *queue, const tw_region *whole, uint64_t skip, const void *data,
                                  size_t size, tw_error *error);

// The chunk's `size` plain bytes: `encoded` itself if it is raw, else in the device queue's scratch memory. NULL on
// failure.
TW_MUST_CHECK const uint8_t *tw_decode_chunk(tw_device_queue *queue, size_t size, Tw__Encoding encoding,
                                             const uint8_t *encoded, size_t encoded_size, tw_error *error);

// Forgets unfinished writes to a buffer, or all for TW_NO_BUFFER.
void tw_drop_partial_writes(tw_device_queue *queue, uint64_t buffer);

// Starts zeroed but for the region. Free `gathered` afterwards.
typedef struct {
    tw_region region;
    uint64_t done;
    uint8_t *gathered;
} tw_chunk_reader;

// 0 at the end.
static inline size_t tw_next_chunk_size(const tw_chunk_reader *reader) {
    return TW_MIN(reader->region.size - reader->done, TW_CHUNK_BYTES);
}

TW_MUST_CHECK bool tw_read_chunk(tw_device_queue *queue, tw_chunk_reader *reader, void *data, tw_error *error);
