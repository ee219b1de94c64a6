// Seeded graphs made of the patterns that engines fuse, with every reason not to fuse them mixed in: results that are
// outputs, read twice, used by another fragment or seen through a view, and memory that is reused as soon as it is
// dead.
#pragma once

#include "tests/core/random_graph.h"

// Leaves lie in buffer 1 and nodes in buffer 2. Indices are valid if they are below TW_FUSABLE_INDICES.
#define TW_FUSABLE_INDICES 3

// Aborts when memory runs out. Free `graph` with tw_graph_free.
void tw_fusable_graph_init(tw_random_graph *random, uint64_t seed);

// Whether somebody reads the tensor after the graph has run: it is an output, or has uses in another fragment.
bool tw_outlives_graph(const tw_graph *graph, size_t index);
