// The one pass between a peer's graph and an engine. What it accepts, an engine may take on trust.
#pragma once

#include "core/error.h"
#include "core/graph.h"

// Checks types, shapes, references and each op's rules. With `buffers`, also that every tensor lies in one of them;
// without, the graph is only a question about what a device can do. Takes time linear in the number of tensors.
TW_MUST_CHECK bool tw_validate_graph(const tw_graph *graph, const tw_vocabulary *vocabulary,
                                     const tw_buffer_sizes *buffers, tw_error *error);

// Checks that the region lies in its tensor, and the tensor in its buffer.
TW_MUST_CHECK bool tw_validate_region(const tw_region *region, const tw_vocabulary *vocabulary,
                                      const tw_buffer_sizes *buffers, tw_error *error);
