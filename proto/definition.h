// A graph as the bytes of Define commands: a compressed Graph, or a compressed Patch against one that both sides hold.
#pragma once

#include "core/graph.h"
#include "core/memory.h"
#include "proto/encoding.h"

// Whether the two differ in their measures alone.
bool tw_graph_can_patch(const tw_graph *base, const tw_graph *graph);

// `base` is NULL, or a graph that can be patched into `graph`. `definition` must be empty; free it in any case.
TW_MUST_CHECK bool tw_definition_encode(tw_coder *coder, tw_bytes *definition, const tw_graph *graph,
                                        const tw_graph *base, tw_error *error);

// Sets up `define` for the part that starts at `sent`, moves that past it, and returns its payload.
static inline const uint8_t *tw_definition_next_part(const tw_bytes *definition, size_t *sent, Tw__Define *define) {
    define->payload_size = (uint32_t)TW_MIN(definition->size - *sent, TW_CHUNK_BYTES);
    *sent += define->payload_size;
    define->more = *sent < definition->size;
    return definition->data + *sent - define->payload_size;
}

// `graph` must be empty; free it in any case. A patched graph keeps the names of its base.
TW_MUST_CHECK bool tw_definition_decode(tw_coder *coder, tw_graph *graph, const tw_graph *base, const void *data,
                                        size_t size, tw_error *error);
