// Moves bytes to, from and between tensors that lie in our buffers.
#pragma once

#include "backends/ggml/bridge/api.h"
#include "client/cluster/commands.h"

// These wait for nothing. The rows are `data_stride` apart in `data`, and follow each other in the tensor.
void tw_write_rows(const struct ggml_tensor *tensor, const void *data, size_t offset, size_t row_size, size_t rows,
                   size_t data_stride);
void tw_fill_tensor(const struct ggml_tensor *tensor, uint8_t value, size_t offset, size_t size);

static inline void tw_write_tensor(const struct ggml_tensor *tensor, const void *data, size_t offset, size_t size) {
    tw_write_rows(tensor, data, offset, size, 1, 0);
}

// False, with nothing done, unless both tensors are remote.
bool tw_copy_tensor(const struct ggml_tensor *from, const struct ggml_tensor *to);

// Returns the read's number, for tw_await_read().
uint64_t tw_start_read(tw_reader *reader, const struct ggml_tensor *tensor, void *data, size_t offset, size_t size);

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
void tw_read_rows(const struct ggml_tensor *tensor, void *data, size_t offset, size_t row_size, size_t rows,
                  size_t tensor_stride, size_t data_stride);
void tw_read_batch(const tw_reads *reads);
