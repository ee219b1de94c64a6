// The numbers that both ends agree on, and the generated message types.
#pragma once

#include <tensorwire.pb-c.h>

#include "core/error.h"
#include "core/limits.h"

#define TW_PROTOCOL 1
#define TW_DEFAULT_PORT 50052

#define TW_TOKEN_BYTES 16
#define TW_DIGEST_BYTES 32

#define TW_CHUNK_BYTES TW_MIB             // the largest payload frame
#define TW_ENVELOPE_BYTES (128 * TW_KIB)  // the largest envelope frame
#define TW_BATCH_COMMANDS 256             // the most commands in a batch
#define TW_GRAPH_BYTES (128 * TW_MIB)     // the largest Graph or Patch, packed or compressed
#define TW_WINDOW_BYTES (16 * TW_MIB)     // the cost of batches that a stream may have in flight
#define TW_DELIVERY_BYTES (128 * TW_MIB)  // the cost of deliveries that may wait for one device
#define TW_CAPTURE_BYTES (128 * TW_MIB)   // what a device may have set aside for a checkpoint
#define TW_BYPASS_BYTES (128 * TW_KIB)    // the largest payload on a bypass
#define TW_ALL_REDUCE_BYTES (32 * TW_MIB) // the most that one AllReduce sums
#define TW_ALL_REDUCE_STEPS 128           // the most steps that it has
#define TW_ALL_REDUCE_DEVICES 16          // the most targets or terms of a step

// What a pair of frames counts against a window: its bytes, and the memory that holding it takes.
static inline uint64_t tw_cost(uint64_t envelope_size, uint64_t payload_size) {
    return envelope_size + payload_size + 512;
}

// The client never sees a delivery's envelope, and reckons with this much. That also keeps their number small.
#define TW_DELIVERY_ENVELOPE_BYTES (16 * TW_KIB)

static inline uint64_t tw_chunk_count(uint64_t size) {
    return (size + TW_CHUNK_BYTES - 1) / TW_CHUNK_BYTES;
}

// An Envelope or a Command with one body, such as TW_ENVELOPE(HELLO, hello, &hello).
#define TW_ENVELOPE(KIND, field, body)                                                                                 \
    ((Tw__Envelope){PROTOBUF_C_MESSAGE_INIT(&tw__envelope__descriptor), TW__ENVELOPE__BODY_##KIND, {.field = (body)}})
#define TW_COMMAND(KIND, field, body)                                                                                  \
    ((Tw__Command){PROTOBUF_C_MESSAGE_INIT(&tw__command__descriptor), TW__COMMAND__BODY_##KIND, {.field = (body)}})

// Fails, saying which side to upgrade, unless both speak one protocol.
TW_MUST_CHECK bool tw_check_protocols(uint32_t client_protocol, const char *client_release, uint32_t worker_protocol,
                                      const char *worker_release, tw_error *error);
