#include "tests/simulation/engine.h"

#include "core/map.h"
#include "core/memory.h"
#include "tests/core/checks.h"
#include "tests/simulation/scheduler.h"

#define MAX_TENSORS 16

struct tw_buffer {
    uint64_t size;
    uint8_t bytes[];
};

// All tensors are contiguous, and have elements of four bytes.
struct tw_program {
    size_t count;
    struct operand {
        tw_tensor tensor;
        uint32_t *values;
        size_t length;
    } operands[MAX_TENSORS];
};

static const char *ggml_version(void) {
    return "";
}

static const tw_vocabulary *vocabulary(void) {
    static tw_vocabulary known;
    if (!known.op_count) {
        tw_vocabulary_init(&known);
    }
    return &known;
}

static bool open_device(size_t index, tw_device **device, tw_error *error) {
    (void)index, (void)error;
    *device = NULL;
    return true;
}

static void close_device(tw_device *device) {
    (void)device;
}

static void memory(size_t index, uint64_t *free_bytes, uint64_t *total_bytes) {
    (void)index;
    *free_bytes = *total_bytes = TW_SIM_MEMORY;
}

static void clear(tw_device *device, tw_buffer *buffer, uint8_t value) {
    (void)device;
    memset(buffer->bytes, value, buffer->size);
}

static bool allocate(tw_device *device, uint64_t size, tw_buffer **buffer, tw_error *error) {
    (void)error;
    *buffer = tw_alloc(sizeof **buffer + size);
    (*buffer)->size = size;
    clear(device, *buffer, (uint8_t)tw_sim_random(256));
    return true;
}

static void release(tw_device *device, tw_buffer *buffer) {
    (void)device;
    free(buffer);
}

static uint8_t *bytes_of(tw_buffer *buffer, const tw_region *region) {
    return buffer->bytes + region->tensor.offset + region->start;
}

static bool write_region(tw_device *device, tw_buffer *buffer, const tw_region *region, const void *data,
                         tw_error *error) {
    (void)device, (void)error;
    memmove(bytes_of(buffer, region), data, region->size);
    return true;
}

static bool read_region(tw_device *device, tw_buffer *buffer, const tw_region *region, void *data, tw_error *error) {
    (void)device, (void)error;
    memcpy(data, bytes_of(buffer, region), region->size);
    return true;
}

static bool fill(tw_device *device, tw_buffer *buffer, const tw_region *region, uint8_t value, tw_error *error) {
    (void)device, (void)error;
    memset(bytes_of(buffer, region), value, region->size);
    return true;
}

static bool copy(tw_device *device, tw_buffer *from_buffer, const tw_region *from, tw_buffer *to_buffer,
                 const tw_region *to, tw_error *error) {
    return write_region(device, to_buffer, to, bytes_of(from_buffer, from), error);
}

static bool compile(tw_device *device, const tw_graph *graph, tw_buffer *const *buffers, tw_program **program,
                    tw_error *error) {
    (void)device, (void)error;
    TW_INSIST(graph->count <= MAX_TENSORS);
    *program = tw_new(tw_program);
    for (const tw_tensor *tensor = graph->tensors; tensor < graph->tensors + graph->count; tensor++) {
        (*program)->operands[(*program)->count++] =
            (struct operand){*tensor, (uint32_t *)(buffers[tensor->buffer]->bytes + tensor->offset),
                             (size_t)(tensor->ne[0] * tensor->ne[1])};
    }
    return true;
}

static void compute(const struct operand *node, const struct operand *operands) {
    const struct operand *first = &operands[node->tensor.src[0]];
    if (node->tensor.op == TW_OP_SUM) {
        node->values[0] = (uint32_t)tw_hash(0, first->values, first->length * sizeof(uint32_t));
        return;
    }
    const struct operand *second = &operands[node->tensor.src[1]];
    if (node->tensor.op == TW_OP_SET_ROWS) {
        TW_INSIST(second->values[0] < node->tensor.ne[1]);
        memcpy(node->values + second->values[0] * first->length, first->values, first->length * sizeof(uint32_t));
        return;
    }
    for (size_t i = 0; i < node->length; i++) {
        const uint32_t pair[] = {first->values[i], second->values[i % second->length]};
        node->values[i] = (uint32_t)tw_hash(0, pair, sizeof pair);
    }
}

static bool run(tw_device *device, tw_program *program, tw_error *error) {
    (void)device, (void)error;
    tw_sim_runtime.sleep(tw_sim_duration(10000, 10 * TW_MILLISECOND));
    for (const struct operand *node = program->operands; node < program->operands + program->count; node++) {
        if (node->tensor.op != TW_OP_NONE) {
            compute(node, program->operands);
        }
    }
    return true;
}

static void discard(tw_device *device, tw_program *program) {
    (void)device;
    free(program);
}

static bool wait_for_nothing(tw_device *device, tw_error *error) {
    (void)device, (void)error;
    return true;
}

const tw_engine tw_sim_engine = {
    .ggml_version = ggml_version,
    .vocabulary = vocabulary,
    .open = open_device,
    .close = close_device,
    .memory = memory,
    .allocate = allocate,
    .release = release,
    .clear = clear,
    .write = write_region,
    .read = read_region,
    .fill = fill,
    .copy = copy,
    .compile = compile,
    .run = run,
    .discard = discard,
    .wait = wait_for_nothing,
};
