// The client's record of what one buffer holds, since its allocation or its last Clear. It has three layers: a
// background byte, uploads from model files on that, and on top the blocks that checkpoints have saved.
//
// A dirty map has a bit for each block that the device has changed since it was last saved:
//
//   dirty --(a Capture is queued)--> staged --(the checkpoint is complete)--> saved
//
// Each block has two places in the buffer's file. Staging writes to the one that does not hold the saved copy, so the
// last checkpoint stays whole however the next one ends.
#pragma once

#include "client/disk.h"
#include "client/session/request.h"

#define TW_BLOCK_BYTES 128
#define TW_NOT_CLEARED (-1)

typedef struct tw_shadow_buffer tw_shadow_buffer;

typedef struct {
    uint32_t handle;
    uint64_t size;
    uint32_t usage; // as last seen
    int background; // the byte that it was cleared to, or TW_NOT_CLEARED
    const tw_upload *uploads;
    size_t upload_count; // Uploads are only ever added.
} tw_buffer_facts;

// Bytes within one buffer.
typedef struct {
    uint64_t start, size;
} tw_range;

// It starts with one holder, and is freed when the last one releases it. NULL when memory runs out.
TW_MUST_CHECK tw_shadow_buffer *tw_shadow_buffer_new(const tw_disk *disk, uint32_t handle, uint64_t size,
                                                     int background);
tw_shadow_buffer *tw_shadow_buffer_hold(tw_shadow_buffer *self);
void tw_shadow_buffer_release(tw_shadow_buffer *self); // accepts NULL

tw_buffer_facts tw_shadow_buffer_facts(const tw_shadow_buffer *self);
void tw_shadow_buffer_set_usage(tw_shadow_buffer *self, uint32_t usage);

// The device has changed these bytes, or may have. Both return false when memory runs out.
TW_MUST_CHECK bool tw_shadow_buffer_mark_dirty(tw_shadow_buffer *self, uint64_t start, uint64_t size);
TW_MUST_CHECK bool tw_shadow_buffer_add_upload(tw_shadow_buffer *self, const tw_upload *upload);

// The program no longer cares what the buffer holds, so nothing is dirty.
void tw_shadow_buffer_forget_dirty(tw_shadow_buffer *self);

// Whether no block is dirty or staged.
bool tw_shadow_buffer_is_saved(const tw_shadow_buffer *self);

// Stages the first range of dirty blocks, of at most `limit` bytes. False if there is none.
TW_MUST_CHECK bool tw_shadow_buffer_stage(tw_shadow_buffer *self, uint64_t limit, tw_range *range);

// Stores the bytes of a staged range, or of any part of one.
TW_MUST_CHECK bool tw_shadow_buffer_store(tw_shadow_buffer *self, tw_range range, const uint8_t *bytes,
                                          tw_error *error);

// The first makes the staged blocks saved, and the second makes them dirty again.
void tw_shadow_buffer_commit(tw_shadow_buffer *self);
void tw_shadow_buffer_unstage(tw_shadow_buffer *self);

// Finds the next range of saved bytes after `range`, which starts zeroed. It is at most a chunk. False if there is
// none.
TW_MUST_CHECK bool tw_shadow_buffer_next_saved(const tw_shadow_buffer *self, tw_range *range);
TW_MUST_CHECK bool tw_shadow_buffer_load(const tw_shadow_buffer *self, tw_range range, uint8_t *bytes, tw_error *error);
