// A ggml backend that behaves like a difficult GPU, for a worker to load through GGML_BACKEND_PATH. It computes with
// ggml's CPU kernels, so results are exact, and aborts when it is treated in a way that a real one would not survive.
//
//   MOCK_DEVICES=n       how many devices (default 1)
//   MOCK_BUS=1           devices have the PCI addresses 0000:0A:00.0, 0000:0B:00.0 and so on
//   MOCK_ASLEEP=Mock1    a device that may be asked for nothing but its name and type
//   MOCK_REFUSE=A,B      ops that it does not support
//   MOCK_SCRATCH=A,B     ops, with two sources or more, that need room after their result
//   MOCK_SKEW=A,B        ops whose F32 results start with a wrong value
//   MOCK_SLEEP_MS=n      added to every graph
//   MOCK_PACE_US=n       instead of computing, sleep this long per layer and token
//   MOCK_FAIL_AFTER=n    graphs before it reports a failure
//
// It always pads quantized rows, wants its tensors initialised and its weights whole, and hands out dirty memory.
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/ggml/bridge/abi.h"
#include "core/clock.h"

#define MAX_DEVICES 8
#define ROW_MULTIPLE 512
#define DIRT 0xdd
#define PADDING 0xa5
#define MEMORY_BYTES (8 * TW_GIB)

typedef struct {
    struct ggml_backend_device device;
    struct ggml_backend_buffer_type buffer_type;
    char name[16];
    char address[16];
    _Atomic size_t allocated;
} mock_device;

static mock_device devices[MAX_DEVICES];

static long setting(const char *name, long otherwise) {
    const char *value = getenv(name);
    return value ? strtol(value, NULL, 10) : otherwise;
}

static bool is_listed(const char *name, const struct ggml_tensor *node) {
    char list[512];
    char entry[64];
    const char *value = getenv(name);
    snprintf(list, sizeof list, ",%s,", value ? value : "");
    snprintf(entry, sizeof entry, ",%s,", ggml_op_desc(node));
    return strstr(list, entry) != NULL;
}

static size_t padding_of(const struct ggml_tensor *tensor) {
    const int64_t excess = tensor->ne[0] % ROW_MULTIPLE;
    return ggml_is_quantized(tensor->type) && excess ? ggml_row_size(tensor->type, ROW_MULTIPLE - excess) : 0;
}

// Grows with batch size and context length, like a real kernel's.
static size_t scratch_of(const struct ggml_tensor *node) {
    return is_listed("MOCK_SCRATCH", node) ? (size_t)(ggml_nelements(node->src[0]) + ggml_nelements(node->src[1])) : 0;
}

// ---- Buffers

static void free_buffer(ggml_backend_buffer_t buffer) {
    ((mock_device *)buffer->type->context)->allocated -= buffer->size;
    free(buffer->context);
}

static void *get_base(ggml_backend_buffer_t buffer) {
    return buffer->context;
}

static enum ggml_status init_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor) {
    if (!tensor->view_src && buffer->usage != GGML_BACKEND_BUFFER_USAGE_COMPUTE) {
        memset((char *)tensor->data + ggml_nbytes(tensor), PADDING, padding_of(tensor));
        tensor->extra = getenv("MOCK_PACE_US") ? NULL : tensor->data; // upstream's server, when benchmarked, takes none
    }
    return GGML_STATUS_SUCCESS;
}

static void set_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data, size_t offset,
                       size_t size) {
    GGML_ASSERT(buffer->usage != GGML_BACKEND_BUFFER_USAGE_WEIGHTS || !ggml_is_quantized(tensor->type) ||
                size == ggml_nbytes(tensor));
    memcpy((char *)tensor->data + offset, data, size);
}

static void get_tensor(ggml_backend_buffer_t buffer, const struct ggml_tensor *tensor, void *data, size_t offset,
                       size_t size) {
    (void)buffer;
    memcpy(data, (const char *)tensor->data + offset, size);
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value) {
    memset(buffer->context, value, buffer->size);
}

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
    mock_device *mock = type->context;
    void *memory = size <= MEMORY_BYTES - mock->allocated ? aligned_alloc(128, GGML_PAD(size, (size_t)128)) : NULL;
    if (!memory) {
        return NULL;
    }
    mock->allocated += size;
    const tw_ggml_buffer_calls calls = {
        free_buffer, get_base, init_tensor, .set_tensor = set_tensor, .get_tensor = get_tensor, .clear = clear};
    return ggml_backend_buffer_init(type, calls, memset(memory, DIRT, size), size);
}

static const char *get_type_name(ggml_backend_buffer_type_t type) {
    return ((mock_device *)type->context)->name;
}

static size_t get_alignment(ggml_backend_buffer_type_t type) {
    (void)type;
    return 128;
}

static size_t get_alloc_size(ggml_backend_buffer_type_t type, const struct ggml_tensor *tensor) {
    (void)type;
    return ggml_nbytes(tensor) + padding_of(tensor) + scratch_of(tensor);
}

// ---- Computing

static void check_source(const struct ggml_tensor *tensor) {
    GGML_ASSERT(!tensor || tensor->buffer);
    if (tensor && !tensor->view_src && tensor->buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS) {
        GGML_ASSERT(tensor->extra == tensor->data && "never initialised");
        for (size_t i = 0; i < padding_of(tensor); i++) {
            GGML_ASSERT(((uint8_t *)tensor->data)[ggml_nbytes(tensor) + i] == PADDING);
        }
    }
}

// A layer rotates its queries and its keys, once each.
static void pace(const struct ggml_cgraph *graph, long microseconds) {
    int64_t rotated_tokens = 0;
    for (int i = 0; i < graph->n_nodes; i++) {
        rotated_tokens += graph->nodes[i]->op == GGML_OP_ROPE ? graph->nodes[i]->ne[2] : 0;
    }
    if (microseconds) {
        tw_sleep(rotated_tokens * microseconds * 1000 / 2);
    }
}

static enum ggml_status compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    static atomic_long graphs_seen;
    if (graphs_seen++ >= setting("MOCK_FAIL_AFTER", INT32_MAX)) {
        return GGML_STATUS_FAILED;
    }
    if (getenv("MOCK_SLEEP_MS")) {
        tw_sleep(setting("MOCK_SLEEP_MS", 0) * TW_MILLISECOND);
    }
    if (getenv("MOCK_PACE_US")) {
        pace(graph, setting("MOCK_PACE_US", 0));
        return GGML_STATUS_SUCCESS;
    }
    for (int i = 0; i < graph->n_nodes; i++) {
        struct ggml_tensor *node = graph->nodes[i];
        GGML_ASSERT(!is_listed("MOCK_REFUSE", node));
        check_source(node->src[0]);
        check_source(node->src[1]);
        memset((char *)node->data + ggml_nbytes(node), DIRT, scratch_of(node));
        ggml_backend_graph_compute(backend->context, &(struct ggml_cgraph){.n_nodes = 1, .nodes = &node});
        if (is_listed("MOCK_SKEW", node) && node->type == GGML_TYPE_F32) {
            *(float *)node->data += 1;
        }
    }
    return GGML_STATUS_SUCCESS;
}

static const char *get_backend_name(ggml_backend_t backend) {
    return ((mock_device *)backend->device->context)->name;
}

static void free_backend(ggml_backend_t backend) {
    ggml_backend_free(backend->context);
    free(backend);
}

// ---- Devices

static ggml_backend_t init_backend(ggml_backend_dev_t device, const char *parameters) {
    ggml_backend_t backend = malloc(sizeof *backend);
    GGML_ASSERT(backend);
    ggml_backend_t cpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, parameters);
    ggml_backend_set_n_threads_t set_threads =
        ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu->device), "ggml_backend_set_n_threads");
    set_threads(cpu, 1);
    *backend = (struct ggml_backend){
        .get_name = get_backend_name, .free = free_backend, .graph_compute = compute, .device = device, .context = cpu};
    return backend;
}

static const char *get_name(ggml_backend_dev_t device) {
    return ((mock_device *)device->context)->name;
}

static void wake(ggml_backend_dev_t device) {
    const char *asleep = getenv("MOCK_ASLEEP");
    GGML_ASSERT(!asleep || strcmp(asleep, get_name(device)) != 0);
}

static void get_memory(ggml_backend_dev_t device, size_t *free_bytes, size_t *total_bytes) {
    wake(device);
    *total_bytes = MEMORY_BYTES;
    *free_bytes = MEMORY_BYTES - ((mock_device *)device->context)->allocated;
}

static enum ggml_backend_dev_type get_type(ggml_backend_dev_t device) {
    (void)device;
    return GGML_BACKEND_DEVICE_TYPE_GPU;
}

static void get_props(ggml_backend_dev_t device, struct ggml_backend_dev_props *props) {
    props->name = props->description = get_name(device);
    props->type = get_type(device);
    props->device_id = setting("MOCK_BUS", 0) ? ((mock_device *)device->context)->address : NULL;
    get_memory(device, &props->memory_free, &props->memory_total);
}

static ggml_backend_buffer_type_t get_buffer_type(ggml_backend_dev_t device) {
    wake(device);
    return &((mock_device *)device->context)->buffer_type;
}

static bool supports_op(ggml_backend_dev_t device, const struct ggml_tensor *node) {
    (void)device;
    return !is_listed("MOCK_REFUSE", node);
}

static bool supports_buffer_type(ggml_backend_dev_t device, ggml_backend_buffer_type_t type) {
    return type == get_buffer_type(device);
}

static const char *get_registry_name(ggml_backend_reg_t registry) {
    (void)registry;
    return "Mock";
}

static size_t get_device_count(ggml_backend_reg_t registry) {
    (void)registry;
    return (size_t)TW_MIN(setting("MOCK_DEVICES", 1), MAX_DEVICES);
}

static ggml_backend_dev_t get_device(ggml_backend_reg_t registry, size_t index) {
    mock_device *mock = &devices[index];
    snprintf(mock->name, sizeof mock->name, "Mock%d", (int)index);
    snprintf(mock->address, sizeof mock->address, "0000:%02X:00.0", (uint8_t)(10 + index));
    mock->device = (struct ggml_backend_device){
        get_name,
        get_name,
        get_memory,
        get_type,
        get_props,
        init_backend,
        get_buffer_type,
        .supports_op = supports_op,
        .supports_buft = supports_buffer_type,
        .reg = registry,
        .context = mock,
    };
    mock->buffer_type = (struct ggml_backend_buffer_type){
        get_type_name,           allocate,        get_alignment, .get_alloc_size = get_alloc_size,
        .device = &mock->device, .context = mock,
    };
    return &mock->device;
}

TW_EXPORT ggml_backend_reg_t ggml_backend_init(void) {
    static struct ggml_backend_reg registry = {
        TW_GGML_API_VERSION, get_registry_name, get_device_count, get_device, NULL, NULL};
    return &registry;
}
