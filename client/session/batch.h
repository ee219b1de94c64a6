// Collects commands and their payloads into one Batch message.
#pragma once

#include "client/session/request.h"

typedef struct tw_batch tw_batch;

// An envelope and its payload, ready to be sent. It points into memory that someone else owns.
typedef struct {
    const uint8_t *envelope;
    size_t envelope_size;
    const uint8_t *payload;
    size_t payload_size;
} tw_packed_message;

// NULL when memory runs out. Release it with free().
TW_MUST_CHECK tw_batch *tw_batch_new(void);

// Empties the batch. Its first command will have the number `sequence`.
void tw_batch_begin(tw_batch *self, uint64_t sequence);

uint32_t tw_batch_count(const tw_batch *self);

// What its commands and payloads count against a window.
uint64_t tw_batch_cost(const tw_batch *self);

// Returns the sequence number of the request's command, or 0 if it does not fit.
uint64_t tw_batch_add_request(tw_batch *self, const tw_request *request);

// To add any other command, check that there is room, write its payload, and then add it. Such a command may name at
// most two tensors, unless it is the first of the batch. Adding returns its sequence number.
bool tw_batch_has_room(const tw_batch *self, size_t payload_size);
uint8_t *tw_batch_free_payload(tw_batch *self, size_t *size);
uint64_t tw_batch_add(tw_batch *self, const Tw__Command *command, size_t payload_size);

// Completes `header` with the commands. The result lasts until the batch is begun again.
tw_packed_message tw_batch_pack(tw_batch *self, Tw__Batch header);
