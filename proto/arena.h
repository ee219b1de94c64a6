// Decodes messages into memory that is released all at once, and bounded, since a few bytes of protobuf can ask for
// many structs. Starts zeroed.
#pragma once

#include "core/list.h"
#include "proto/protocol.h"

typedef struct {
    tw_list blocks;
    size_t allowance; // what the current message may still take
    bool starved;     // an allocation failed
} tw_arena;

// The message lives until the next reset. NULL, with `error` set, if it is malformed or too large.
TW_MUST_CHECK void *tw_arena_decode(tw_arena *arena, const ProtobufCMessageDescriptor *type, const void *data,
                                    size_t size, tw_error *error);

// Keeps one small block for the next message.
void tw_arena_reset(tw_arena *arena);

void tw_arena_free(tw_arena *arena);
