// Cuts part of a graph out as a graph of its own. Whatever the part needs from outside becomes a leaf in the same
// bytes.
#pragma once

#include "core/graph.h"

// The nodes among the tensors from `first` to before `end`. `part` must be empty, and is to be freed even on failure.
TW_MUST_CHECK bool tw_graph_excerpt(tw_graph *part, const tw_graph *graph, size_t first, size_t end, tw_error *error);

// One node after its sources, with no views: the form in which an engine is asked about it.
typedef struct {
    tw_tensor tensors[TW_MAX_SOURCES + 1];
    size_t count;
} tw_lone_node;

// Returns a graph that points into `lone`.
tw_graph tw_isolate_node(tw_lone_node *lone, const tw_graph *graph, size_t index);
