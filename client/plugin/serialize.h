// Turns a ggml graph, or a fragment of one, into a tw_graph that holds just what the device must know.
#pragma once

#include "client/plugin/op_map.h"
#include "core/map.h"

// Keeps its memory from one graph to the next. Starts zeroed.
typedef struct {
    tw_graph graph;
    tw_map indices; // by the address of ggml's tensor
} tw_serializer;

// Takes the nodes from `next` on, and leaves `next` at the end, or at the first that in_place.h must compute. Needs the
// remote's lock.
TW_MUST_CHECK bool tw_serialize_graph(tw_serializer *serializer, tw_remote *remote, struct ggml_cgraph *graph,
                                      int *next, tw_error *error);
