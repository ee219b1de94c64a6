// Nodes and their sources from lines of text, for the tables of the conformance suite and of tests.
#pragma once

#include "core/validate.h"

#define TW_SKETCH_BUFFER 1

typedef struct {
    tw_tensor tensors[TW_MAX_SOURCES + 1]; // each node after its leaves
    size_t count;
    uint64_t sizes[TW_SKETCH_BUFFER + 1];
} tw_sketch;

// `text` is "RESULT < SOURCES | PARAMETERS", such as "3,5 < q4_0:32,3 32,5 | 0 1". A tensor is f32 unless it names a
// type, has 1 for the dimensions left out, and is contiguous unless strides follow a slash: "4,2/0,4". "-" is an absent
// source. A parameter with a point is a float. Tensors follow each other in one buffer, the result first. Aborts on an
// unknown name.
tw_sketch tw_sketch_node(const tw_vocabulary *vocabulary, const char *op, const char *text);

// Appends another node, among whose sources "@2" is the third tensor so far. All must fit in `tensors`.
void tw_sketch_add(tw_sketch *sketch, const tw_vocabulary *vocabulary, const char *op, const char *text);

static inline tw_tensor *tw_sketch_result(tw_sketch *sketch) {
    return &sketch->tensors[sketch->count - 1];
}

static inline tw_graph tw_sketch_graph(tw_sketch *sketch) {
    return (tw_graph){sketch->tensors, sketch->count, TW_COUNT(sketch->tensors)};
}

static inline tw_buffer_sizes tw_sketch_buffers(const tw_sketch *sketch) {
    return (tw_buffer_sizes){sketch->sizes, TW_COUNT(sketch->sizes)};
}
