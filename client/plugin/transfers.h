// Moves bytes to, from and between tensors that lie in our buffers.
#pragma once

#include "client/plugin/remote.h"

// Rows of bytes that lie a stride apart, in a tensor and in the program's memory. ggml calls these 2-D transfers. A
// tensor split uses them to cut a slice out of each row of a weight, and to put the slices of the logits together.
typedef struct {
    size_t offset; // in the tensor
    size_t size;   // of one row
    size_t count;
    size_t tensor_stride;
    size_t data_stride;
} tw_rows;

static inline tw_rows tw_one_row(size_t offset, size_t size) {
    return (tw_rows){offset, size, 1, size, size};
}

// Names bytes of a tensor for its device, and returns that device; or NULL, with its session failed.
tw_remote *tw_locate_bytes(tw_region *region, const struct ggml_tensor *tensor, size_t offset, size_t size);

// These wait for nothing.
void tw_write_rows(const struct ggml_tensor *tensor, const void *data, tw_rows rows);
void tw_fill_tensor(const struct ggml_tensor *tensor, uint8_t value, size_t offset, size_t size);

static inline void tw_write_tensor(const struct ggml_tensor *tensor, const void *data, size_t offset, size_t size) {
    tw_write_rows(tensor, data, tw_one_row(offset, size));
}

// False, with nothing done, unless both tensors are remote.
bool tw_copy_tensor(const struct ggml_tensor *from, const struct ggml_tensor *to);

// Returns the read's number, for tw_await_read(). There must be at least one byte to read.
uint64_t tw_start_read(tw_reader *reader, const struct ggml_tensor *tensor, void *data, tw_rows rows);

// Reads from tensors of one device.
typedef struct {
    const struct ggml_tensor *const *tensors;
    void *const *data;
    const size_t *offsets;
    const size_t *sizes;
    size_t count;
} tw_reads;

// These return with the bytes, or end the process.
void tw_read_tensor(const struct ggml_tensor *tensor, void *data, size_t offset, size_t size);
void tw_read_rows(const struct ggml_tensor *tensor, void *data, tw_rows rows);
void tw_read_batch(const tw_reads *reads);
