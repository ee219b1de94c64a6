// The batch that the pump is filling for one stream.
#pragma once

#include "client/link/stream.h"
#include "proto/encoding.h"

#define TW_BATCH_COMMAND_BYTES (TW_ENVELOPE_BYTES - TW_KIB) // the rest of the envelope is far smaller than that

typedef struct {
    tw_stream *stream;
    tw_coder *coder;
    uint8_t *scratch; // one chunk

    uint32_t count;
    uint32_t offers;
    uint32_t chunks_hashed;
    size_t commands_size;
    size_t payload_size;
    uint8_t commands[TW_BATCH_COMMAND_BYTES];
    uint8_t payload[TW_CHUNK_BYTES];
} tw_batch;

// Empties the batch, then fills it from the stream's unsent requests as far as order and the window allow.
TW_MUST_CHECK bool tw_batch_fill(tw_batch *batch, tw_error *error);

// Packs the batch's envelope, counts it against the window, and returns its size.
size_t tw_batch_seal(tw_batch *batch, uint8_t envelope[TW_ENVELOPE_BYTES]);

// Whether one more command would fit, if it has at most two tensors and `payload_size` bytes.
bool tw_batch_has_room(const tw_batch *batch, size_t payload_size);

// Adds a command whose payload has already been written at the end of the batch's, and returns its sequence number.
uint64_t tw_batch_add(tw_batch *batch, const Tw__Command *command, size_t payload_size);
