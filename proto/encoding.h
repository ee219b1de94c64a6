// Shorter forms of tensor bytes: zstd for masks and graphs, and the two lossy ones that users may choose.
#pragma once

#include "proto/protocol.h"

// zstd's working memory, made on first use. Starts zeroed; for one thread at a time.
typedef struct {
    struct ZSTD_CCtx_s *compressor;
    struct ZSTD_DCtx_s *decompressor;
} tw_coder;

void tw_coder_free(tw_coder *coder);

// Whether compressing is likely to pay. An attention mask is long runs of zeros and negative infinities.
bool tw_looks_like_mask(const char *tensor_name, const void *data, size_t size);

// Returns the compressed size, or 0 if that would exceed `capacity`.
size_t tw_compress(tw_coder *coder, void *compressed, size_t capacity, const void *data, size_t size);

// Rounds `size` bytes of F32 values to F16 or Q8_0, and returns the new size, which is smaller. Returns 0 if the values
// are not whole blocks or the format cannot hold them (infinities, NaNs, or past 65504): send those raw.
size_t tw_narrow(Tw__Encoding encoding, void *narrowed, const void *values, size_t size);

// Restores exactly `size` bytes from any encoding.
TW_MUST_CHECK bool tw_decode(tw_coder *coder, Tw__Encoding encoding, void *data, size_t size, const void *encoded,
                             size_t encoded_size, tw_error *error);
