// All of our heap memory comes from here, so that tests can fail each allocation in turn. Release it with free().
#pragma once

#include <stdlib.h>

#include "core/base.h"

// Not cleared. A size of 0 still gives a pointer.
TW_MUST_CHECK void *tw_alloc(size_t size);

TW_MUST_CHECK void *tw_alloc_zeroed(size_t count, size_t size);

#define tw_new(type) ((type *)tw_alloc_zeroed(1, sizeof(type)))

// Returns `items` with room for `wanted` of them, new ones cleared; or NULL, with `items` untouched.
TW_MUST_CHECK void *tw_grow(void *items, size_t *capacity, size_t wanted, size_t item_size);

// An array of bytes that grows at its end. Starts zeroed.
typedef struct {
    uint8_t *data;
    size_t size;
    size_t capacity;
} tw_bytes;

// Adds `size` bytes and returns them, or NULL.
TW_MUST_CHECK uint8_t *tw_bytes_extend(tw_bytes *bytes, size_t size);

// False when memory runs out.
TW_MUST_CHECK bool tw_bytes_append(tw_bytes *bytes, const void *data, size_t size);

void tw_bytes_free(tw_bytes *bytes);
