// What each device holds, as the keeper works it out from the requests: now, and at the last checkpoint.
#pragma once

#include "client/recovery/indices.h"

typedef struct {
    size_t holders;
    tw_bytes definition; // needs no base
    tw_effects effects;
} tw_known_program;

typedef struct {
    tw_image *image;
    size_t upload_count; // of the image's, in a copy of a state
    bool is_retained;    // by the device, in the rebuild under way
} tw_known_buffer;

// Both arrays are indexed by the number that the client gave. Starts zeroed.
typedef struct {
    tw_known_buffer *buffers;
    size_t buffer_capacity;
    tw_known_program **programs;
    size_t program_capacity;
} tw_state;

typedef struct tw_mirror {
    tw_item item;
    tw_stream *stream;
    tw_state now;
    tw_state checkpoint;
    struct tw_transfer *transfer; // checkpoint.c

    tw_op ops[TW_MAX_OPS];
    tw_indices indices;
    tw_bytes definition; // the parts so far
} tw_mirror;

TW_MUST_CHECK bool tw_mirror_apply(const tw_entry *entry, tw_error *error);

// In the order of their first requests; NULL after the last.
tw_mirror *tw_mirror_after(const tw_mirror *mirror);

// False in the middle of anything that takes several requests: a copy between devices, a large write or definition.
bool tw_mirrors_are_at_rest(void);

// Lets go of all buffers and programs.
void tw_mirrors_forget(void);

// A run of the buffer's bytes, whatever tensors lie there.
tw_region tw_mirror_region(const tw_mirror *mirror, const tw_image *image, tw_run run);

// `copy` must be zeroed. Free it in any case.
TW_MUST_CHECK bool tw_state_copy(tw_state *copy, const tw_state *state);
void tw_state_free(tw_state *state);

// NULL if it has no such buffer.
tw_image *tw_state_image(const tw_state *state, uint64_t handle);
