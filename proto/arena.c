#include "proto/arena.h"

#include <stdalign.h>

#include "core/memory.h"

#define BLOCK_BYTES (64 * TW_KIB)

// Real messages take up to about 16 times their packed size.
#define ALLOWANCE(packed_size) (TW_MIB + 32 * (packed_size))

typedef struct {
    tw_item item;
    size_t used;
    size_t capacity;
    alignas(max_align_t) uint8_t data[];
} block;

static void *take(void *context, size_t size) {
    tw_arena *arena = context;
    if (size > arena->allowance) {
        return NULL;
    }
    arena->allowance -= size;
    size = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    block *last = (block *)arena->blocks.last;
    if (!last || size > last->capacity - last->used) {
        const size_t capacity = TW_MAX(size, BLOCK_BYTES);
        last = tw_alloc(sizeof *last + capacity);
        if (!last) {
            arena->starved = true;
            return NULL;
        }
        *last = (block){.capacity = capacity};
        tw_list_push(&arena->blocks, &last->item);
    }
    last->used += size;
    return last->data + last->used - size;
}

static void keep(void *context, void *pointer) {
    (void)context;
    (void)pointer;
}

void *tw_arena_decode(tw_arena *arena, const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                      tw_error *error) {
    ProtobufCAllocator allocator = {take, keep, arena};
    arena->allowance = ALLOWANCE(size);
    arena->starved = false;
    void *message = protobuf_c_message_unpack(type, &allocator, size, data);
    if (!message && arena->starved) {
        (void)tw_fail_memory(error);
    } else if (!message) {
        tw_error_set(error, TW_INVALID, "a malformed %s message of %zu bytes", type->short_name, size);
    }
    return message;
}

void tw_arena_reset(tw_arena *arena) {
    block *first = tw_list_first(&arena->blocks);
    if (first && arena->blocks.count == 1 && first->capacity == BLOCK_BYTES) {
        first->used = 0;
    } else {
        tw_arena_free(arena);
    }
}

void tw_arena_free(tw_arena *arena) {
    while (arena->blocks.count) {
        free(tw_list_pop(&arena->blocks));
    }
}
