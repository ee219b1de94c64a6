#include "client/recovery/image.h"

#include <assert.h>

#include "client/recovery/bits.h"
#include "core/memory.h"

#define MAX_UPLOADS 65536 // a program that keeps writing from a file is treated like any other writer

static uint64_t blocks_in(uint64_t bytes) {
    return (bytes + TW_BLOCK_BYTES - 1) / TW_BLOCK_BYTES;
}

static tw_run run_of(const tw_image *image, uint64_t from, uint64_t to) {
    return (tw_run){from * TW_BLOCK_BYTES, TW_MIN(to * TW_BLOCK_BYTES, image->size) - from * TW_BLOCK_BYTES};
}

tw_image *tw_image_new(uint32_t handle, uint64_t size, int background) {
    tw_image *image = tw_new(tw_image);
    if (image) {
        *image = (tw_image){.holders = 1, .handle = handle, .size = size, .background = background};
    }
    return image;
}

void tw_image_release(tw_image *image) {
    if (image && --image->holders == 0) {
        for (size_t i = 0; i < image->upload_count; i++) {
            tw_model_file_release(image->uploads[i].source.file);
        }
        tw_spool_close(&image->spool);
        free(image->uploads);
        free(image->changed);
        free(image);
    }
}

static void change_blocks(tw_image *image, uint64_t from, uint64_t to) {
    const bool had_none = image->changed_from >= image->changed_to;
    tw_bits_set(image->changed, from, to, true);
    image->changed_from = had_none ? from : TW_MIN(image->changed_from, from);
    image->changed_to = had_none ? to : TW_MAX(image->changed_to, to);
}

bool tw_image_change(tw_image *image, uint64_t start, uint64_t size) {
    if (start >= image->size || size == 0) {
        return true;
    }
    if (!image->changed) {
        const size_t words = tw_bit_words(blocks_in(image->size));
        if (!(image->changed = tw_alloc_zeroed(4 * words, sizeof(uint64_t)))) {
            return false;
        }
        image->staged = image->changed + words;
        image->saved = image->staged + words;
        image->second = image->saved + words;
    }
    change_blocks(image, start / TW_BLOCK_BYTES, blocks_in(start + TW_MIN(size, image->size - start)));
    return true;
}

static void change_where_set(tw_image *image, const uint64_t *bits, uint64_t from, uint64_t to) {
    for (uint64_t end; (from = tw_bits_find(bits, from, to, true)) < to; from = end) {
        end = tw_bits_find(bits, from, to, false);
        change_blocks(image, from, end);
    }
}

bool tw_image_add_upload(tw_image *image, const tw_upload *upload) {
    assert(upload->source.file);
    const uint64_t start = upload->whole.tensor.offset + upload->whole.start + upload->first;
    const uint64_t size = upload->end - upload->first;
    if (image->upload_count >= MAX_UPLOADS + image->size / TW_CHUNK_BYTES || !tw_range_fits(start, size, image->size)) {
        return tw_image_change(image, start, size);
    }
    tw_upload *grown = tw_grow(image->uploads, &image->upload_capacity, image->upload_count + 1, sizeof *grown);
    if (!grown) {
        return false;
    }
    image->uploads = grown;
    image->uploads[image->upload_count++] = *upload;
    tw_model_file_hold(upload->source.file);
    // Blocks that were saved before would hide it.
    if (image->changed) {
        change_where_set(image, image->saved, start / TW_BLOCK_BYTES, blocks_in(start + size));
        change_where_set(image, image->staged, start / TW_BLOCK_BYTES, blocks_in(start + size));
    }
    return true;
}

void tw_image_forget_changes(tw_image *image) {
    tw_bits_set(image->changed, image->changed_from, image->changed_to, false);
    image->changed_from = image->changed_to = 0;
}

bool tw_image_is_saved(const tw_image *image) {
    return !image->has_staged &&
           tw_bits_find(image->changed, image->changed_from, image->changed_to, true) == image->changed_to;
}

bool tw_image_stage(tw_image *image, uint64_t limit, tw_run *run) {
    assert(limit >= TW_BLOCK_BYTES);
    const uint64_t from = tw_bits_find(image->changed, image->changed_from, image->changed_to, true);
    const uint64_t to =
        tw_bits_find(image->changed, from, TW_MIN(image->changed_to, from + limit / TW_BLOCK_BYTES), false);
    image->changed_from = to;
    if (from == to) {
        return false;
    }
    tw_bits_set(image->changed, from, to, false);
    tw_bits_set(image->staged, from, to, true);
    image->has_staged = true;
    *run = run_of(image, from, to);
    return true;
}

// Cuts the run where its blocks change sides, and returns where the saved copy of that part is, or the other one.
static uint64_t place_of(const tw_image *image, tw_run *run, bool saved) {
    const uint64_t from = run->start / TW_BLOCK_BYTES;
    const bool second = tw_bit(image->second, from);
    const uint64_t to = tw_bits_find(image->second, from, blocks_in(run->start + run->size), !second);
    run->size = TW_MIN(run->size, to * TW_BLOCK_BYTES - run->start);
    return run->start + (second == saved ? blocks_in(image->size) * TW_BLOCK_BYTES : 0);
}

bool tw_image_store(tw_image *image, tw_run run, const uint8_t *bytes, tw_error *error) {
    for (uint64_t done = 0; done < run.size;) {
        tw_run part = {run.start + done, run.size - done};
        assert(tw_bit(image->staged, part.start / TW_BLOCK_BYTES));
        const uint64_t place = place_of(image, &part, false);
        if (!tw_spool_write(&image->spool, place, bytes + done, part.size, error)) {
            return false;
        }
        done += part.size;
    }
    return true;
}

void tw_image_commit(tw_image *image) {
    // Words that stay zero are not written, so that their pages take no memory.
    for (size_t i = 0; image->has_staged && i < tw_bit_words(blocks_in(image->size)); i++) {
        if (image->staged[i]) {
            image->saved[i] |= image->staged[i];
            image->second[i] ^= image->staged[i];
            image->staged[i] = 0;
        }
    }
    image->has_staged = false;
}

void tw_image_unstage(tw_image *image) {
    if (image->has_staged) {
        change_where_set(image, image->staged, 0, blocks_in(image->size));
        tw_bits_set(image->staged, image->changed_from, image->changed_to, false);
        image->has_staged = false;
    }
}

bool tw_image_next_saved(const tw_image *image, tw_run *run) {
    const uint64_t end = image->saved ? blocks_in(image->size) : 0;
    const uint64_t from = tw_bits_find(image->saved, blocks_in(run->start + run->size), end, true);
    if (from == end) {
        return false;
    }
    *run = run_of(image, from,
                  tw_bits_find(image->saved, from, TW_MIN(end, from + TW_CHUNK_BYTES / TW_BLOCK_BYTES), false));
    return true;
}

bool tw_image_load(const tw_image *image, tw_run run, uint8_t *bytes, tw_error *error) {
    for (uint64_t done = 0; done < run.size;) {
        tw_run part = {run.start + done, run.size - done};
        const uint64_t place = place_of(image, &part, true);
        if (!tw_spool_read(&image->spool, place, bytes + done, part.size, error)) {
            return false;
        }
        done += part.size;
    }
    return true;
}
