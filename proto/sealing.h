// The records of a bypass (docs/protocol.md). Each holds one delivery, sealed with AES-256-GCM:
//
//   payload size, envelope size (4 bytes each, little-endian) | payload and envelope, encrypted | tag (16 bytes)
//
// The two sizes are authenticated too. The nonce is the count of earlier records, and every connection has a key of its
// own, so a record that is altered, repeated, left out or moved fails to open.
#pragma once

#include "proto/protocol.h"

#define TW_SEAL_KEY_BYTES 32
#define TW_SEAL_HEADER_BYTES 8
#define TW_SEAL_OVERHEAD (TW_SEAL_HEADER_BYTES + 16)

// One end of a connection. It starts zeroed, and is zeroed again when it is closed.
typedef struct {
    struct evp_cipher_ctx_st *cipher;
    uint64_t count;
} tw_seal;

TW_MUST_CHECK bool tw_seal_open(tw_seal *seal, const uint8_t key[TW_SEAL_KEY_BYTES], bool is_sender);
void tw_seal_close(tw_seal *seal);

typedef struct {
    uint32_t payload, envelope;
} tw_sealed_sizes;

static inline uint64_t tw_sealed_size(tw_sealed_sizes sizes) {
    return (uint64_t)sizes.payload + sizes.envelope + TW_SEAL_OVERHEAD;
}

// `plain` holds the payload and then the envelope.
TW_MUST_CHECK bool tw_seal_record(tw_seal *seal, uint8_t *record, const uint8_t *plain, tw_sealed_sizes sizes);

// What the header of a record claims. The caller must check that so much has come, and fits, before it unseals it.
tw_sealed_sizes tw_read_sealed_sizes(const uint8_t *record);
TW_MUST_CHECK bool tw_unseal_record(tw_seal *seal, uint8_t *plain, const uint8_t *record);
