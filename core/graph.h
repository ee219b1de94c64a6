// Tensors and graphs as they cross the wire and reach an engine: handles and offsets, never addresses.
#pragma once

#include "core/error.h"
#include "core/vocabulary.h"

#define TW_MAX_DIMS 4
#define TW_MAX_SOURCES 10
#define TW_MAX_NAME 64
#define TW_NO_TENSOR (-1)
#define TW_NO_BUFFER 0

// What a buffer holds. Some devices rearrange weights, or skip the padding of scratch tensors.
typedef enum {
    TW_USAGE_ANY,
    TW_USAGE_WEIGHTS,
    TW_USAGE_COMPUTE,
    TW_USAGE_COUNT,
} tw_usage;

enum {
    TW_TENSOR_INPUT = 1,
    TW_TENSOR_OUTPUT = 2,  // read after the run, so no fusion may skip it
    TW_TENSOR_DERIVED = 4, // a leaf here, but computed by an earlier graph
    TW_TENSOR_ALL_FLAGS = 7,
};

// Has no padding, so that ranges of it can be hashed and compared as bytes.
typedef struct {
    // Structure: the same in all graphs that can be patched into each other.
    uint32_t op; // an index into the vocabulary; TW_OP_NONE for a leaf
    uint32_t type;
    uint32_t flags;
    uint32_t uses;               // how often it is a source, in the client's other fragments too
    int32_t src[TW_MAX_SOURCES]; // earlier tensors of the graph, or TW_NO_TENSOR; a CPY may name itself second
    int32_t view;                // the earlier tensor whose bytes these are, itself no view; or TW_NO_TENSOR
    uint32_t usage;

    // Measures: what a patch may change.
    int64_t ne[TW_MAX_DIMS];  // elements per dimension
    uint64_t nb[TW_MAX_DIMS]; // stride in bytes per dimension; nb[0] steps one block
    uint64_t buffer;          // a handle; only a tensor without elements may have TW_NO_BUFFER
    uint64_t offset;          // from the start of the buffer, for views too
    uint64_t slack;           // bytes set aside after the tensor for the device's padding or scratch
    int32_t params[TW_MAX_PARAMS];

    char name[TW_MAX_NAME]; // for messages, and for devices that treat weights by name
} tw_tensor;

#define TW_TENSOR_STRUCTURE_BYTES offsetof(tw_tensor, ne)
#define TW_TENSOR_MEANING_BYTES offsetof(tw_tensor, name)

// Tensors in the order of execution. Those with an op are the nodes.
typedef struct {
    tw_tensor *tensors;
    size_t count;
    size_t capacity;
} tw_graph;

// A range of the bytes of one tensor, which is no view.
typedef struct {
    tw_tensor tensor;
    uint64_t start;
    uint64_t size;
} tw_region;

// The buffers that a client owns on one device.
typedef struct {
    const uint64_t *sizes; // by handle; 0 where there is no buffer
    size_t count;
} tw_buffer_sizes;

// A leaf with no sources, no buffer and no shape.
void tw_tensor_init(tw_tensor *tensor);

// Makes a leaf of one row that covers `size` bytes from the start of a buffer. An element of `type` has `width` bytes.
void tw_tensor_init_flat(tw_tensor *tensor, uint64_t buffer, uint32_t type, uint64_t width, uint64_t size);

bool tw_tensor_is_empty(const tw_tensor *tensor);

// False for leaves, views and empty results.
bool tw_tensor_computes(const tw_tensor *tensor);

// The bytes from a tensor's first element to the end of its last. False if the shape is negative or that overflows.
TW_MUST_CHECK bool tw_tensor_span(const tw_tensor *tensor, const tw_type_info *type, uint64_t *bytes);

bool tw_regions_overlap(const tw_region *a, const tw_region *b);

TW_MUST_CHECK bool tw_check_graph_size(size_t tensors, tw_error *error);

// Appends an initialised tensor, which stays where it is until the next call. NULL when memory runs out.
TW_MUST_CHECK tw_tensor *tw_graph_add(tw_graph *graph);

// `copy` must be empty.
TW_MUST_CHECK bool tw_graph_copy(tw_graph *copy, const tw_graph *graph);

bool tw_graph_uses_buffer(const tw_graph *graph, uint64_t buffer);

void tw_graph_free(tw_graph *graph);
