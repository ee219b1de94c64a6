// Remote memory as ggml buffers, and the transfers to and from it.
#pragma once

#include "client/link/reads.h"
#include "client/plugin/remote.h"

void tw_buffer_type_init(tw_remote *remote);

// The buffer that holds the tensor's bytes, or NULL if they are in none of ours.
ggml_backend_buffer_t tw_buffer_of(const struct ggml_tensor *tensor);

static inline tw_remote *tw_remote_of(ggml_backend_buffer_t buffer) {
    return ((tw_remote_buffer *)buffer->context)->remote;
}

// Sets the buffer, offset and usage.
void tw_describe_place(tw_tensor *tensor, const struct ggml_tensor *from, ggml_backend_buffer_t buffer);

// These take tensors in our buffers, and wait for nothing.
void tw_write_tensor(const struct ggml_tensor *tensor, const void *data, size_t offset, size_t size);

// Returns a ticket for tw_await_read(), which ends the process rather than return without the bytes.
uint64_t tw_read_tensor(tw_reader *reader, const struct ggml_tensor *tensor, void *data, size_t offset, size_t size);
void tw_await_read(tw_remote *remote, tw_reader *reader, uint64_t ticket);

// False, with nothing done, unless both tensors are remote.
bool tw_copy_tensor(const struct ggml_tensor *from, const struct ggml_tensor *to);
