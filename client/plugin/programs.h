// The graphs that a remote device has compiled. One that recurs runs by number; one that differs from a cached one
// only in lengths and offsets travels as a patch; the least recently used are forgotten first.
#pragma once

#include "client/plugin/serialize.h"
#include "proto/encoding.h"

#define TW_CACHED_PROGRAMS 1024

typedef struct {
    tw_graph graph; // empty if the number is free
    uint64_t structure_hash;
    uint64_t hash;
    uint64_t uid; // ggml's, of the last graph that was this one
    uint64_t used_at;
} tw_program_entry;

// Starts zeroed. A program's number is its index plus one.
typedef struct {
    tw_program_entry entries[TW_CACHED_PROGRAMS];
    size_t end; // of the entries that have ever been used
    size_t count;
    size_t tensors;
    uint64_t clock;
    tw_serializer serializer;
    tw_coder coder;
} tw_programs;

// Queues a run of the nodes that tw_serialize_graph() takes. Both need the remote's lock.
TW_MUST_CHECK bool tw_programs_run(tw_remote *remote, struct ggml_cgraph *graph, int *next, tw_error *error);

// Mirrors what the worker does when a buffer is released.
void tw_programs_drop_users_of(tw_programs *programs, uint64_t buffer);
