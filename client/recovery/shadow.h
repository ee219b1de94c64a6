// The shadow state is the client's model of all devices, as they will be once they have executed every entry so far. It
// is worked out from the entries alone, without asking a worker.
//
// Invariant: every byte that an entry may change, and that a later command can see, is marked dirty or belongs to a
// recorded upload. Marking too much costs only time. effects.h works the bytes out for a graph, and a command whose
// effects are not known is an error, not a guess.
#pragma once

#include "client/devices/table.h"
#include "client/recovery/device_state.h"
#include "client/recovery/entry.h"

typedef struct tw_shadow tw_shadow;

// NULL when memory runs out. Freeing accepts NULL.
TW_MUST_CHECK tw_shadow *tw_shadow_new(const tw_device_table *devices, const tw_disk *disk);
void tw_shadow_free(tw_shadow *self);

TW_MUST_CHECK bool tw_shadow_apply(tw_shadow *self, const tw_entry *entry, tw_error *error);

// NULL if the device has had no entry.
const tw_device_state *tw_shadow_state(const tw_shadow *self, uint32_t device);

typedef struct {
    uint64_t held; // in buffers
    uint64_t peak; // the most that it has ever held
} tw_device_memory;

tw_device_memory tw_shadow_memory(const tw_shadow *self, uint32_t device);

// The memory that each of the session's devices needs on a worker. That is its peak, because a program that has freed
// its buffers, as a sleeping server has, is likely to want them again.
void tw_shadow_needs(const tw_shadow *self, const tw_session *session, uint64_t needs[TW_MAX_DEVICES]);

// False in the middle of anything that takes several entries: a copy between devices, a large write or a definition.
bool tw_shadow_is_at_rest(const tw_shadow *self);

// Forgets everything.
void tw_shadow_clear(tw_shadow *self);

// Names a range of a buffer's bytes in a command for the device, whatever tensors lie there.
tw_region tw_shadow_region(const tw_shadow *self, uint32_t device, const tw_shadow_buffer *buffer, tw_range range);
