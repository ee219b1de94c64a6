// Remote memory as ggml's buffers and buffer types.
#pragma once

#include "client/plugin/remote.h"

void tw_buffer_type_init(tw_ggml_object *type, ggml_backend_dev_t device);

// The device that holds the buffer; NULL for a buffer of another backend.
tw_remote *tw_buffer_remote(ggml_backend_buffer_t buffer);

// The buffer that holds the tensor's bytes, or NULL if they are in none of ours.
ggml_backend_buffer_t tw_buffer_of(const struct ggml_tensor *tensor);

// Whether the tensor is in memory of the device's type. While llama.cpp only measures a model, that is an empty buffer
// which ggml has made by itself.
bool tw_is_placed_on(tw_remote *remote, const struct ggml_tensor *tensor);

// Sets the buffer, offset and usage.
void tw_describe_place(tw_tensor *tensor, const struct ggml_tensor *from, ggml_backend_buffer_t buffer);

// ggml's allocator forgets the views that follow a context's last tensor, if that is larger than a buffer should be.
// Those of a KV cache are first used when its state is saved, which would then abort.
void tw_place_forgotten_views(struct ggml_context *context);
