#include "client/recovery/manifest.h"

#include <string.h>

#include "core/memory.h"

// The states hold the buffers, which keeps their uploads' files open and keeps others from getting their addresses.
static bool add_item(tw_manifest *self, uint32_t index, const tw_shadow_buffer *buffer) {
    tw_buffer_facts facts = tw_shadow_buffer_facts(buffer);
    tw_upload *uploads = tw_alloc_zeroed(facts.upload_count + 1, sizeof *uploads);
    if (!uploads) {
        return false;
    }
    if (facts.upload_count) {
        memcpy(uploads, facts.uploads, facts.upload_count * sizeof *uploads);
    }
    facts.uploads = uploads;
    self->items[self->count++] = (tw_manifest_item){index, buffer, facts};
    return true;
}

tw_manifest *tw_manifest_new(const tw_shadow *shadow, const tw_device_table *devices, const tw_session *session) {
    const uint32_t first = tw_device_table_first_of(devices, session), count = tw_session_device_count(session);
    size_t most = 0;
    for (uint32_t index = 0; index < count; index++) {
        most += tw_device_state_buffer_limit(tw_shadow_state(shadow, first + index));
    }
    tw_manifest *self = tw_alloc_zeroed(1, sizeof *self + most * sizeof *self->items);
    for (uint32_t index = 0; self && index < count; index++) {
        const tw_device_state *state = tw_shadow_state(shadow, first + index);
        if (state && !(self->states[index] = tw_device_state_copy(state))) {
            tw_manifest_free(self);
            return NULL;
        }
        for (uint32_t handle = 0; handle < tw_device_state_buffer_limit(state); handle++) {
            tw_shadow_buffer *buffer = tw_device_state_buffer(state, handle);
            if (buffer && !add_item(self, index, buffer)) {
                tw_manifest_free(self);
                return NULL;
            }
        }
    }
    return self;
}

void tw_manifest_free(tw_manifest *self) {
    for (size_t i = 0; self && i < self->count; i++) {
        free((void *)self->items[i].facts.uploads);
    }
    for (size_t index = 0; self && index < TW_MAX_DEVICES; index++) {
        tw_device_state_free(self->states[index]);
    }
    free(self);
}

bool tw_manifest_has_uploads_of(const tw_manifest *self, const tw_shadow_buffer *buffer) {
    const size_t uploads = tw_shadow_buffer_facts(buffer).upload_count;
    for (size_t i = 0; uploads && i < self->count; i++) {
        if (self->items[i].buffer == buffer) {
            return self->items[i].facts.upload_count == uploads;
        }
    }
    return false;
}

uint64_t tw_manifest_upload_bytes(const tw_manifest *self) {
    uint64_t bytes = 0;
    for (const tw_manifest_item *item = self->items; item < self->items + self->count; item++) {
        for (size_t i = 0; i < item->facts.upload_count; i++) {
            bytes += item->facts.uploads[i].end - item->facts.uploads[i].first;
        }
    }
    return bytes;
}
