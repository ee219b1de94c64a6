// Seeded damage to graphs, for checking what is done with one that no honest client would send.
#pragma once

#include "core/graph.h"

// Changes one to three fields of a graph that is not empty: by a little, to a neighbour's value, or to an extreme one.
// The graph may well stay valid. Its number of tensors and their names are kept.
void tw_mutate_graph(tw_graph *graph, uint64_t seed);
