// The buffers and programs that one device has at one point of the program's order. Both go by the numbers that the
// client gave them. Copies of a state share its buffers and programs, so a copy is cheap.
#pragma once

#include "client/recovery/effects.h"
#include "client/recovery/shadow_buffer.h"

typedef struct tw_device_state tw_device_state;

// A program never changes once it has been added to a state.
typedef struct {
    tw_bytes definition; // needs no base program
    tw_effects effects;
} tw_program_record;

// Both return NULL when memory runs out. Freeing accepts NULL.
TW_MUST_CHECK tw_device_state *tw_device_state_new(void);
TW_MUST_CHECK tw_device_state *tw_device_state_copy(const tw_device_state *self);
void tw_device_state_free(tw_device_state *self);

// All handles and numbers are below these. The state may be NULL, which stands for one that is empty.
uint32_t tw_device_state_buffer_limit(const tw_device_state *self);
uint32_t tw_device_state_program_limit(const tw_device_state *self);

bool tw_device_state_is_empty(const tw_device_state *self);

// These return NULL if there is no such thing.
tw_shadow_buffer *tw_device_state_buffer(const tw_device_state *self, uint64_t handle);
const tw_program_record *tw_device_state_program(const tw_device_state *self, uint32_t number);

// How many uploads the buffer had when this copy was made. It may have been given more since.
size_t tw_device_state_upload_count(const tw_device_state *self, uint32_t handle);

// These take over what they are given, even when they return false because memory has run out.
TW_MUST_CHECK bool tw_device_state_set_buffer(tw_device_state *self, tw_shadow_buffer *buffer);
TW_MUST_CHECK bool tw_device_state_set_program(tw_device_state *self, uint32_t number, tw_program_record program);

// Removing a buffer also removes the programs that use it, as it does on the worker.
void tw_device_state_remove_buffer(tw_device_state *self, uint32_t handle);
void tw_device_state_remove_program(tw_device_state *self, uint32_t number);

void tw_program_record_free(tw_program_record *program);
