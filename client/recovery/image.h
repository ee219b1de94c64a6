// What one buffer holds, from its allocation or last Clear: a background, uploads from files on that, and on top the
// blocks that checkpoints have saved.
//
//   changed --(a Capture is queued)--> staged --(the checkpoint is complete)--> saved
//
// Each block has two places in the spool. Staging writes to the one that is not saved, so the last checkpoint stays
// whole.
#pragma once

#include "client/link/request.h"
#include "client/recovery/spool.h"

#define TW_BLOCK_BYTES 128
#define TW_NOT_CLEARED (-1)

typedef struct {
    size_t holders;
    uint32_t handle;
    uint64_t size;
    uint32_t usage; // as last seen
    int background; // the byte that it was cleared to, or TW_NOT_CLEARED

    tw_upload *uploads; // only ever added to
    size_t upload_count, upload_capacity;

    uint64_t *changed, *staged, *saved, *second; // a bit for each block; NULL until the first change
    uint64_t changed_from, changed_to;           // no block outside these is changed
    bool has_staged;
    tw_spool spool;
} tw_image;

typedef struct {
    uint64_t start, size;
} tw_run;

// With one holder. NULL when memory runs out.
TW_MUST_CHECK tw_image *tw_image_new(uint32_t handle, uint64_t size, int background);
void tw_image_release(tw_image *image); // accepts NULL

// The device has changed these bytes, or may have. Both are false when memory runs out.
TW_MUST_CHECK bool tw_image_change(tw_image *image, uint64_t start, uint64_t size);
TW_MUST_CHECK bool tw_image_add_upload(tw_image *image, const tw_upload *upload);

void tw_image_forget_changes(tw_image *image);

// Whether the device's blocks are those that were saved last.
bool tw_image_is_saved(const tw_image *image);

// Stages the first run of changed blocks, of at most `limit` bytes. False if there is none.
TW_MUST_CHECK bool tw_image_stage(tw_image *image, uint64_t limit, tw_run *run);

// The bytes of a staged run, or of any part of it.
TW_MUST_CHECK bool tw_image_store(tw_image *image, tw_run run, const uint8_t *bytes, tw_error *error);

// Staged blocks become saved; or changed again.
void tw_image_commit(tw_image *image);
void tw_image_unstage(tw_image *image);

// The next run of saved bytes after `run`, which starts zeroed. It has at most a chunk. False if there is none.
TW_MUST_CHECK bool tw_image_next_saved(const tw_image *image, tw_run *run);
TW_MUST_CHECK bool tw_image_load(const tw_image *image, tw_run run, uint8_t *bytes, tw_error *error);
