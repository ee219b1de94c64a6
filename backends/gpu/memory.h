// Buffers, and their bytes. These are members of tw_engine.
#pragma once

#include "backends/backend.h"

bool tw_gpu_allocate(tw_device *device, uint64_t size, tw_buffer **buffer, tw_error *error);
void tw_gpu_release(tw_device *device, tw_buffer *buffer);
void tw_gpu_clear(tw_device *device, tw_buffer *buffer, uint8_t value);
bool tw_gpu_write(tw_device *device, tw_buffer *buffer, const tw_region *region, const void *data, tw_error *error);
bool tw_gpu_read(tw_device *device, tw_buffer *buffer, const tw_region *region, void *data, tw_error *error);
bool tw_gpu_fill(tw_device *device, tw_buffer *buffer, const tw_region *region, uint8_t value, tw_error *error);
bool tw_gpu_copy(tw_device *device, tw_buffer *from_buffer, const tw_region *from, tw_buffer *to_buffer,
                 const tw_region *to, tw_error *error);
