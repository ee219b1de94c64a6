#include "client/recovery/shadow_buffer.h"

#include <assert.h>

#include "client/recovery/bits.h"
#include "core/memory.h"

#define MAX_UPLOADS 65536 // A program that keeps writing from a file is treated like any other writer.

struct tw_shadow_buffer {
    size_t holders;
    uint32_t handle;
    uint64_t size;
    uint32_t usage;
    int background;

    tw_upload *uploads;
    size_t upload_count, upload_capacity;

    // These have a bit for each block, and are NULL until the first is dirty. `second` says which of a block's two
    // places holds its saved copy.
    uint64_t *dirty, *staged, *saved, *second;
    uint64_t dirty_from, dirty_to; // No block outside these is dirty.
    bool has_staged;
    tw_temp_file file;
};

static uint64_t blocks_in(uint64_t bytes) {
    return (bytes + TW_BLOCK_BYTES - 1) / TW_BLOCK_BYTES;
}

static tw_range range_of(const tw_shadow_buffer *self, uint64_t from, uint64_t to) {
    return (tw_range){from * TW_BLOCK_BYTES, TW_MIN(to * TW_BLOCK_BYTES, self->size) - from * TW_BLOCK_BYTES};
}

tw_shadow_buffer *tw_shadow_buffer_new(const tw_disk *disk, uint32_t handle, uint64_t size, int background) {
    tw_shadow_buffer *self = tw_new(tw_shadow_buffer);
    if (self) {
        *self = (tw_shadow_buffer){
            .holders = 1, .handle = handle, .size = size, .background = background, .file.disk = disk};
    }
    return self;
}

tw_shadow_buffer *tw_shadow_buffer_hold(tw_shadow_buffer *self) {
    self->holders++;
    return self;
}

void tw_shadow_buffer_release(tw_shadow_buffer *self) {
    if (self && --self->holders == 0) {
        for (size_t i = 0; i < self->upload_count; i++) {
            tw_model_file_release(self->uploads[i].source.file);
        }
        tw_temp_file_close(&self->file);
        free(self->uploads);
        free(self->dirty);
        free(self);
    }
}

tw_buffer_facts tw_shadow_buffer_facts(const tw_shadow_buffer *self) {
    return (tw_buffer_facts){self->handle,     self->size,    self->usage,
                             self->background, self->uploads, self->upload_count};
}

void tw_shadow_buffer_set_usage(tw_shadow_buffer *self, uint32_t usage) {
    self->usage = usage;
}

static void mark_blocks(tw_shadow_buffer *self, uint64_t from, uint64_t to) {
    const bool had_none = self->dirty_from >= self->dirty_to;
    tw_bits_set(self->dirty, from, to, true);
    self->dirty_from = had_none ? from : TW_MIN(self->dirty_from, from);
    self->dirty_to = had_none ? to : TW_MAX(self->dirty_to, to);
}

bool tw_shadow_buffer_mark_dirty(tw_shadow_buffer *self, uint64_t start, uint64_t size) {
    if (start >= self->size || size == 0) {
        return true;
    }
    if (!self->dirty) {
        const size_t words = tw_bit_words(blocks_in(self->size));
        if (!(self->dirty = tw_alloc_zeroed(4 * words, sizeof(uint64_t)))) {
            return false;
        }
        self->staged = self->dirty + words;
        self->saved = self->staged + words;
        self->second = self->saved + words;
    }
    mark_blocks(self, start / TW_BLOCK_BYTES, blocks_in(start + TW_MIN(size, self->size - start)));
    return true;
}

static void mark_where_set(tw_shadow_buffer *self, const uint64_t *bits, uint64_t from, uint64_t to) {
    for (uint64_t end; (from = tw_bits_find(bits, from, to, true)) < to; from = end) {
        end = tw_bits_find(bits, from, to, false);
        mark_blocks(self, from, end);
    }
}

bool tw_shadow_buffer_add_upload(tw_shadow_buffer *self, const tw_upload *upload) {
    assert(upload->source.file);
    const uint64_t start = upload->whole.tensor.offset + upload->whole.start + upload->first;
    const uint64_t size = upload->end - upload->first;
    if (self->upload_count >= MAX_UPLOADS + self->size / TW_CHUNK_BYTES || !tw_range_fits(start, size, self->size)) {
        return tw_shadow_buffer_mark_dirty(self, start, size);
    }
    tw_upload *grown = tw_grow(self->uploads, &self->upload_capacity, self->upload_count + 1, sizeof *grown);
    if (!grown) {
        return false;
    }
    self->uploads = grown;
    self->uploads[self->upload_count++] = *upload;
    tw_model_file_hold(upload->source.file);
    // Saved blocks are restored on top of uploads, so those under this one must be saved again.
    if (self->dirty) {
        mark_where_set(self, self->saved, start / TW_BLOCK_BYTES, blocks_in(start + size));
        mark_where_set(self, self->staged, start / TW_BLOCK_BYTES, blocks_in(start + size));
    }
    return true;
}

void tw_shadow_buffer_forget_dirty(tw_shadow_buffer *self) {
    tw_bits_set(self->dirty, self->dirty_from, self->dirty_to, false);
    self->dirty_from = self->dirty_to = 0;
}

bool tw_shadow_buffer_is_saved(const tw_shadow_buffer *self) {
    return !self->has_staged && tw_bits_find(self->dirty, self->dirty_from, self->dirty_to, true) == self->dirty_to;
}

bool tw_shadow_buffer_stage(tw_shadow_buffer *self, uint64_t limit, tw_range *range) {
    assert(limit >= TW_BLOCK_BYTES);
    const uint64_t from = tw_bits_find(self->dirty, self->dirty_from, self->dirty_to, true);
    const uint64_t to = tw_bits_find(self->dirty, from, TW_MIN(self->dirty_to, from + limit / TW_BLOCK_BYTES), false);
    self->dirty_from = to;
    if (from == to) {
        return false;
    }
    tw_bits_set(self->dirty, from, to, false);
    tw_bits_set(self->staged, from, to, true);
    self->has_staged = true;
    *range = range_of(self, from, to);
    return true;
}

// Shortens the range to blocks whose saved copies lie on one side of the file. Returns the offset of those copies, or
// of the other places.
static uint64_t place_of(const tw_shadow_buffer *self, tw_range *range, bool saved) {
    const uint64_t from = range->start / TW_BLOCK_BYTES;
    const bool second = tw_bit(self->second, from);
    const uint64_t to = tw_bits_find(self->second, from, blocks_in(range->start + range->size), !second);
    range->size = TW_MIN(range->size, to * TW_BLOCK_BYTES - range->start);
    return range->start + (second == saved ? blocks_in(self->size) * TW_BLOCK_BYTES : 0);
}

bool tw_shadow_buffer_store(tw_shadow_buffer *self, tw_range range, const uint8_t *bytes, tw_error *error) {
    for (uint64_t done = 0; done < range.size;) {
        tw_range part = {range.start + done, range.size - done};
        assert(tw_bit(self->staged, part.start / TW_BLOCK_BYTES));
        const uint64_t place = place_of(self, &part, false);
        if (!tw_temp_file_write(&self->file, place, bytes + done, part.size, error)) {
            return false;
        }
        done += part.size;
    }
    return true;
}

void tw_shadow_buffer_commit(tw_shadow_buffer *self) {
    // Words that stay zero are not written, so that their pages take no memory.
    for (size_t i = 0; self->has_staged && i < tw_bit_words(blocks_in(self->size)); i++) {
        if (self->staged[i]) {
            self->saved[i] |= self->staged[i];
            self->second[i] ^= self->staged[i];
            self->staged[i] = 0;
        }
    }
    self->has_staged = false;
}

void tw_shadow_buffer_unstage(tw_shadow_buffer *self) {
    if (self->has_staged) {
        mark_where_set(self, self->staged, 0, blocks_in(self->size));
        tw_bits_set(self->staged, self->dirty_from, self->dirty_to, false);
        self->has_staged = false;
    }
}

bool tw_shadow_buffer_next_saved(const tw_shadow_buffer *self, tw_range *range) {
    const uint64_t end = self->saved ? blocks_in(self->size) : 0;
    const uint64_t from = tw_bits_find(self->saved, blocks_in(range->start + range->size), end, true);
    if (from == end) {
        return false;
    }
    *range = range_of(self, from,
                      tw_bits_find(self->saved, from, TW_MIN(end, from + TW_CHUNK_BYTES / TW_BLOCK_BYTES), false));
    return true;
}

bool tw_shadow_buffer_load(const tw_shadow_buffer *self, tw_range range, uint8_t *bytes, tw_error *error) {
    for (uint64_t done = 0; done < range.size;) {
        tw_range part = {range.start + done, range.size - done};
        const uint64_t place = place_of(self, &part, true);
        if (!tw_temp_file_read(&self->file, place, bytes + done, part.size, error)) {
            return false;
        }
        done += part.size;
    }
    return true;
}
