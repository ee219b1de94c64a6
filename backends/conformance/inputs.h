// Seeded random contents for the leaves of a case, of the kind that the node that reads them can use.
#pragma once

#include "backends/cpu/row.h"
#include "core/graph.h"

// `memory` stands for the graph's one buffer.
void tw_fill_leaves(uint8_t *memory, const tw_graph *graph, uint64_t seed);

// Skips a third of the experts that the filled leaves name for MUL_MAT_ID and ADD_ID, and all those of one token.
void tw_skip_some_experts(uint8_t *memory, const tw_graph *graph);

// The `index`th row of a tensor in that memory.
tw_row tw_row_in(uint8_t *memory, const tw_tensor *tensor, int64_t index);
