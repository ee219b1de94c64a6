// The SHA-256 that names a chunk of weights.
#pragma once

#include "proto/protocol.h"

typedef struct {
    uint8_t bytes[TW_DIGEST_BYTES];
} tw_digest;

TW_MUST_CHECK bool tw_digest_compute(tw_digest *digest, const void *data, size_t size, tw_error *error);

bool tw_digest_matches(const tw_digest *digest, const void *data, size_t size);
