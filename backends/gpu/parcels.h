// Copies between the GPUs of one box. The sender puts a snapshot aside in its own memory, so that it can go on at once,
// and the receiver fetches that straight from there.
//
// On some boards such copies arrive garbled while every call succeeds. So the first ones on each link are compared with
// the same bytes sent through the host, and a link that fails is not used again.
#pragma once

#include "backends/backend.h"

// Parcels are kept for reuse while any device is open.
void tw_gpu_parcels_join(void);
void tw_gpu_parcels_leave(void);

// Members of tw_engine.
bool tw_gpu_post(tw_device *device, tw_buffer *buffer, const tw_region *region, size_t to, uint64_t slot, bool *posted,
                 tw_error *error);
bool tw_gpu_collect(tw_device *device, tw_buffer *buffer, const tw_region *region, uint64_t slot, tw_error *error);
