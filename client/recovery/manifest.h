// A manifest lists the buffers that one session's devices had at one moment, with the uploads from model files that
// they had been given, and their programs. It is a copy, so any thread may read it. Only the checkpointer may make or
// free one.
#pragma once

#include "client/recovery/shadow.h"

typedef struct {
    uint32_t index; // of the device, within its session
    const tw_shadow_buffer *buffer;
    tw_buffer_facts facts;
} tw_manifest_item;

typedef struct {
    tw_device_state *states[TW_MAX_DEVICES]; // NULL if empty. Other threads may look only at their programs.
    size_t count;
    tw_manifest_item items[]; // by device, and then by handle
} tw_manifest;

// NULL when memory runs out. Freeing accepts NULL.
TW_MUST_CHECK tw_manifest *tw_manifest_new(const tw_shadow *shadow, const tw_device_table *devices,
                                           const tw_session *session);
void tw_manifest_free(tw_manifest *self);

// Whether it lists that very buffer with all the uploads that it has now, and there are some.
bool tw_manifest_has_uploads_of(const tw_manifest *self, const tw_shadow_buffer *buffer);

uint64_t tw_manifest_upload_bytes(const tw_manifest *self);
