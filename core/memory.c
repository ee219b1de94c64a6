#include "core/memory.h"

#include <string.h>

#ifdef TW_FAULT_INJECTION
bool tw_allocation_must_fail(void); // The sanitizer build links it from tests/tools/allocation_faults.c.
#else
#define tw_allocation_must_fail() false
#endif

void *tw_alloc(size_t size) {
    return tw_allocation_must_fail() ? NULL : malloc(TW_MAX(size, 1));
}

void *tw_alloc_zeroed(size_t count, size_t size) {
    return tw_allocation_must_fail() ? NULL : calloc(TW_MAX(count, 1), TW_MAX(size, 1));
}

static void *enlarge(void *items, size_t *capacity, size_t wanted, size_t item_size) {
    const size_t larger = TW_MAX(wanted, *capacity + *capacity / 2 + 8);
    size_t bytes;
    if (__builtin_mul_overflow(larger, item_size, &bytes) || tw_allocation_must_fail()) {
        return NULL;
    }
    void *moved = realloc(items, bytes);
    if (moved) {
        *capacity = larger;
    }
    return moved;
}

void *tw_grow(void *items, size_t *capacity, size_t wanted, size_t item_size) {
    const size_t before = *capacity;
    if (items && wanted <= before) {
        return items;
    }
    uint8_t *moved = enlarge(items, capacity, wanted, item_size);
    if (moved) {
        memset(moved + before * item_size, 0, (*capacity - before) * item_size);
    }
    return moved;
}

uint8_t *tw_bytes_extend(tw_bytes *bytes, size_t size) {
    size_t wanted;
    if (__builtin_add_overflow(bytes->size, size, &wanted)) {
        return NULL;
    }
    if (!bytes->data || wanted > bytes->capacity) {
        uint8_t *moved = enlarge(bytes->data, &bytes->capacity, wanted, 1);
        if (!moved) {
            return NULL;
        }
        bytes->data = moved;
    }
    bytes->size = wanted;
    return bytes->data + wanted - size;
}

bool tw_bytes_append(tw_bytes *bytes, const void *data, size_t size) {
    uint8_t *room = tw_bytes_extend(bytes, size);
    if (room) {
        memcpy(room, data, size);
    }
    return room != NULL;
}

void tw_bytes_free(tw_bytes *bytes) {
    free(bytes->data);
    *bytes = (tw_bytes){0};
}
