// The graph notation writes a node and its sources as one line of text. The conformance suite and the tests use it for
// their tables of small graphs.
#pragma once

#include "core/graph.h"

#define TW_NOTATION_BUFFER 1

typedef struct {
    tw_tensor tensors[TW_MAX_SOURCES + 1]; // each node after its leaves
    size_t count;
    uint64_t sizes[TW_NOTATION_BUFFER + 1];
} tw_parsed_graph;

// `text` is "RESULT < SOURCES | PARAMETERS", such as "3,5 < q4_0:32,3 32,5 | 0 1". A tensor is f32 unless it names a
// type, has 1 for the dimensions left out, and is contiguous unless strides follow a slash: "4,2/0,4". "-" is an absent
// source. A parameter with a point is a float. Tensors follow each other in one buffer, the result first. Aborts on an
// unknown name.
tw_parsed_graph tw_notation_parse(const tw_vocabulary *vocabulary, const char *op, const char *text);

// Appends another node, among whose sources "@2" is the third tensor so far. All must fit in `tensors`.
void tw_notation_append(tw_parsed_graph *parsed, const tw_vocabulary *vocabulary, const char *op, const char *text);

static inline tw_tensor *tw_parsed_result(tw_parsed_graph *parsed) {
    return &parsed->tensors[parsed->count - 1];
}

static inline tw_graph tw_parsed_as_graph(tw_parsed_graph *parsed) {
    return (tw_graph){parsed->tensors, parsed->count, TW_COUNT(parsed->tensors)};
}

static inline tw_buffer_sizes tw_parsed_buffers(const tw_parsed_graph *parsed) {
    return (tw_buffer_sizes){parsed->sizes, TW_COUNT(parsed->sizes)};
}
