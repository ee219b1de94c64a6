// Graphs of any length from the lines of core/graph_notation.h.
#pragma once

#include "tests/core/random_graph.h"

#define TW_SOURCES(...) ((const int32_t[]){__VA_ARGS__, TW_NO_TENSOR})
#define TW_NO_SOURCES ((const int32_t[]){TW_NO_TENSOR})

// Appends the result of the line, and returns its index. It gets bytes of its own in buffer 1, unless it is a view or
// SET_ROWS. `into` starts zeroed. Aborts when memory runs out.
int32_t tw_append_parsed_node(tw_random_graph *into, const char *op, const int32_t *sources, const char *format, ...)
    TW_PRINTF(4);
