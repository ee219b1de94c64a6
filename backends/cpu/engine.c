// The engine of native:CPU: plain C that needs nothing installed, and the reference for every tuned kernel.
#include <string.h>
#include <sys/sysinfo.h>

#include "backends/coverage.h"
#include "backends/cpu/program.h"
#include "core/memory.h"

static int threads;

static bool load(const tw_engine_options *options, tw_error *error) {
    (void)error;
    threads = options->threads;
    tw_native_learn_words();
    return true;
}

static size_t device_count(void) {
    return 1;
}

static void describe(size_t index, tw_device_info *info) {
    (void)index;
    *info = (tw_device_info){
        .name = "CPU",
        .description = "reference kernels in plain C",
        .kind = TW_KIND_CPU,
        .is_cpu = true,
        .exact_sizes = true,
        .alignment = 64,
        .max_buffer = SIZE_MAX,
    };
}

static bool open_device(size_t index, tw_device **device, tw_error *error) {
    (void)index;
    tw_device *self = tw_new(tw_device);
    if (!(self || tw_fail_memory(error)) || !tw_pool_create(&self->pool, threads, error)) {
        free(self);
        return false;
    }
    *device = self;
    return true;
}

static void close_device(tw_device *device) {
    tw_pool_destroy(device->pool);
    free(device);
}

static void memory(size_t index, uint64_t *free_bytes, uint64_t *total_bytes) {
    (void)index;
    struct sysinfo machine = {0};
    sysinfo(&machine);
    *free_bytes = (uint64_t)machine.freeram * machine.mem_unit;
    *total_bytes = (uint64_t)machine.totalram * machine.mem_unit;
}

static void release(tw_device *device, tw_buffer *buffer) {
    (void)device;
    free(buffer->data);
    free(buffer);
}

static bool allocate(tw_device *device, uint64_t size, tw_buffer **buffer, tw_error *error) {
    (void)device;
    tw_buffer *self = tw_new(tw_buffer);
    if (!self || !(self->data = tw_alloc_zeroed(size, 1))) {
        free(self);
        return tw_fail_memory(error);
    }
    self->size = size;
    *buffer = self;
    return true;
}

static void clear(tw_device *device, tw_buffer *buffer, uint8_t value) {
    (void)device;
    memset(buffer->data, value, buffer->size);
}

static uint8_t *start_of(tw_buffer *buffer, const tw_region *region) {
    return buffer->data + region->tensor.offset + region->start;
}

static bool write_region(tw_device *device, tw_buffer *buffer, const tw_region *region, const void *data,
                         tw_error *error) {
    (void)device, (void)error;
    memmove(start_of(buffer, region), data, region->size);
    return true;
}

static bool read_region(tw_device *device, tw_buffer *buffer, const tw_region *region, void *data, tw_error *error) {
    (void)device, (void)error;
    memcpy(data, start_of(buffer, region), region->size);
    return true;
}

static bool fill(tw_device *device, tw_buffer *buffer, const tw_region *region, uint8_t value, tw_error *error) {
    (void)device, (void)error;
    memset(start_of(buffer, region), value, region->size);
    return true;
}

static bool copy(tw_device *device, tw_buffer *from_buffer, const tw_region *from, tw_buffer *to_buffer,
                 const tw_region *to, tw_error *error) {
    return write_region(device, to_buffer, to, start_of(from_buffer, from), error);
}

// A run has finished when it returns.
static bool wait_for_nothing(tw_device *device, tw_error *error) {
    (void)device, (void)error;
    return true;
}

const tw_engine tw_engine_2 = {
    .load = load,
    .device_count = device_count,
    .describe = describe,
    .ggml_version = tw_native_ggml_version,
    .vocabulary = tw_native_vocabulary,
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
    .query = tw_native_query,
    .compile = tw_cpu_compile,
    .run = tw_cpu_run,
    .discard = tw_cpu_discard,
    .wait = wait_for_nothing,
};
