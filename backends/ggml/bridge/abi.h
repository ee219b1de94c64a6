// The layouts that ggml does not install headers for, as of 0.10 to 0.21. bridge/probe.c checks them at load.
#pragma once

#include <ggml-backend.h>
#include <ggml.h>

#define TW_GGML_API_VERSION 2

struct ggml_backend_buffer_type {
    const char *(*get_name)(ggml_backend_buffer_type_t);
    ggml_backend_buffer_t (*alloc_buffer)(ggml_backend_buffer_type_t, size_t size);
    size_t (*get_alignment)(ggml_backend_buffer_type_t);
    size_t (*get_max_size)(ggml_backend_buffer_type_t);
    size_t (*get_alloc_size)(ggml_backend_buffer_type_t, const struct ggml_tensor *);
    bool (*is_host)(ggml_backend_buffer_type_t);

    ggml_backend_dev_t device;
    void *context;
};

typedef struct {
    void (*free_buffer)(ggml_backend_buffer_t);
    void *(*get_base)(ggml_backend_buffer_t);
    enum ggml_status (*init_tensor)(ggml_backend_buffer_t, struct ggml_tensor *);
    void (*memset_tensor)(ggml_backend_buffer_t, struct ggml_tensor *, uint8_t value, size_t offset, size_t size);
    void (*set_tensor)(ggml_backend_buffer_t, struct ggml_tensor *, const void *data, size_t offset, size_t size);
    void (*get_tensor)(ggml_backend_buffer_t, const struct ggml_tensor *, void *data, size_t offset, size_t size);
    void (*set_tensor_2d)(ggml_backend_buffer_t, struct ggml_tensor *, const void *data, size_t offset, size_t size,
                          size_t rows, size_t tensor_stride, size_t data_stride);
    void (*get_tensor_2d)(ggml_backend_buffer_t, const struct ggml_tensor *, void *data, size_t offset, size_t size,
                          size_t rows, size_t tensor_stride, size_t data_stride);
    bool (*cpy_tensor)(ggml_backend_buffer_t, const struct ggml_tensor *from, struct ggml_tensor *to);
    void (*clear)(ggml_backend_buffer_t, uint8_t value);
    void (*reset)(ggml_backend_buffer_t);
} tw_ggml_buffer_calls;

struct ggml_backend_buffer {
    tw_ggml_buffer_calls calls;
    ggml_backend_buffer_type_t type;
    void *context;
    size_t size;
    enum ggml_backend_buffer_usage usage;
};

// ggml frees buffers with C++'s delete, so it must also make them.
ggml_backend_buffer_t ggml_backend_buffer_init(ggml_backend_buffer_type_t type, tw_ggml_buffer_calls calls,
                                               void *context, size_t size);

struct ggml_backend {
    ggml_guid_t guid;

    const char *(*get_name)(ggml_backend_t);
    void (*free)(ggml_backend_t);
    void (*set_tensor_async)(ggml_backend_t, struct ggml_tensor *, const void *data, size_t offset, size_t size);
    void (*get_tensor_async)(ggml_backend_t, const struct ggml_tensor *, void *data, size_t offset, size_t size);
    void *unused_2d_transfers[2];
    bool (*cpy_tensor_async)(ggml_backend_t from_backend, ggml_backend_t to_backend, const struct ggml_tensor *from,
                             struct ggml_tensor *to);
    void (*synchronize)(ggml_backend_t);
    void *unused_graph_plans[4];
    enum ggml_status (*graph_compute)(ggml_backend_t, struct ggml_cgraph *);
    void (*event_record)(ggml_backend_t, ggml_backend_event_t);
    void (*event_wait)(ggml_backend_t, ggml_backend_event_t);
    void *unused_graph_optimize;

    ggml_backend_dev_t device;
    void *context;
};

struct ggml_backend_event {
    ggml_backend_dev_t device;
    void *context;
};

struct ggml_backend_device {
    const char *(*get_name)(ggml_backend_dev_t);
    const char *(*get_description)(ggml_backend_dev_t);
    void (*get_memory)(ggml_backend_dev_t, size_t *free_bytes, size_t *total_bytes);
    enum ggml_backend_dev_type (*get_type)(ggml_backend_dev_t);
    void (*get_props)(ggml_backend_dev_t, struct ggml_backend_dev_props *);
    ggml_backend_t (*init_backend)(ggml_backend_dev_t, const char *params);
    ggml_backend_buffer_type_t (*get_buffer_type)(ggml_backend_dev_t);
    void *unused_host_buffers[2];
    bool (*supports_op)(ggml_backend_dev_t, const struct ggml_tensor *);
    bool (*supports_buft)(ggml_backend_dev_t, ggml_backend_buffer_type_t);
    void *unused_offload_op;
    ggml_backend_event_t (*event_new)(ggml_backend_dev_t);
    void (*event_free)(ggml_backend_dev_t, ggml_backend_event_t);
    void (*event_synchronize)(ggml_backend_dev_t, ggml_backend_event_t);

    ggml_backend_reg_t reg;
    void *context;
};

// ggml_backend_dev_caps as of 0.21. In older releases the last flag falls on padding, so all five can be written.
typedef struct {
    bool async;
    bool host_buffer;
    bool buffer_from_host_ptr;
    bool events;
    bool mmap_support;
} tw_ggml_device_caps;

struct ggml_backend_reg {
    int api_version;
    const char *(*get_name)(ggml_backend_reg_t);
    size_t (*get_device_count)(ggml_backend_reg_t);
    ggml_backend_dev_t (*get_device)(ggml_backend_reg_t, size_t index);
    void *(*get_proc_address)(ggml_backend_reg_t, const char *name);
    void *context;
};

struct ggml_cgraph {
    int size;
    int n_nodes;
    int n_leafs;
    struct ggml_tensor **nodes;
    void *unused_gradients[2];
    struct ggml_tensor **leafs;

    // An open-addressed table of the whole graph's tensors, which fragments share.
    int32_t *use_counts;
    size_t slot_count;
    uint32_t *slot_is_used; // one bit per slot
    struct ggml_tensor **slot_tensors;

    int order;
    uint64_t uid; // a non-zero one that recurs means the same graph
};

static inline bool tw_ggml_slot_is_used(const struct ggml_cgraph *graph, size_t slot) {
    return graph->slot_is_used[slot / 32] >> (slot % 32) & 1;
}

// The slot where ggml looks for `tensor`: the one that holds it, or else a free one; slot_count if there is neither.
static inline size_t tw_ggml_find_slot(const struct ggml_cgraph *graph, const struct ggml_tensor *tensor) {
    for (size_t step = 0; step < graph->slot_count; step++) {
        const size_t slot = (((uintptr_t)tensor >> 4) + step) % graph->slot_count;
        if (!tw_ggml_slot_is_used(graph, slot) || graph->slot_tensors[slot] == tensor) {
            return slot;
        }
    }
    return graph->slot_count;
}

static inline int32_t tw_ggml_use_count(const struct ggml_cgraph *graph, const struct ggml_tensor *tensor) {
    const size_t slot = tw_ggml_find_slot(graph, tensor);
    return slot < graph->slot_count && tw_ggml_slot_is_used(graph, slot) ? graph->use_counts[slot] : 0;
}

// The table must have a free slot.
static inline void tw_ggml_set_use_count(struct ggml_cgraph *graph, struct ggml_tensor *tensor, int32_t uses) {
    const size_t slot = tw_ggml_find_slot(graph, tensor);
    graph->slot_is_used[slot / 32] |= UINT32_C(1) << (slot % 32);
    graph->slot_tensors[slot] = tensor;
    graph->use_counts[slot] = uses;
}
