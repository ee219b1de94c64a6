#include "client/recovery/indices.h"

#include <string.h>

#include "client/recovery/bits.h"

#define LARGEST (64 * TW_MIB)

static size_t width_of(const tw_vocabulary *vocabulary, uint32_t type) {
    const char *name = vocabulary->types[type].name;
    return strcmp(name, "i32") == 0 ? sizeof(int32_t) : strcmp(name, "i64") == 0 ? sizeof(int64_t) : 0;
}

void tw_indices_learn(tw_indices *indices, const tw_vocabulary *vocabulary, const tw_entry *entry) {
    const tw_region *whole = &entry->upload.whole;
    const size_t width = width_of(vocabulary, whole->tensor.type);
    if (!width || whole->size > LARGEST || whole->start % width) {
        return;
    }
    const size_t count = TW_COUNT(indices->tensors);
    const uint64_t start = whole->tensor.offset + whole->start;
    if (entry->upload.first == 0) {
        indices->next = (indices->next + 1) % count;
        indices->tensors[indices->next].extent = (tw_extent){.buffer = whole->tensor.buffer, .start = start};
        indices->tensors[indices->next].width = width;
        tw_bytes_free(&indices->tensors[indices->next].values);
    }
    tw_extent *known = &indices->tensors[indices->next].extent;
    const bool continues =
        known->buffer == whole->tensor.buffer && known->start == start && known->size == entry->upload.first;
    if (continues && tw_bytes_append(&indices->tensors[indices->next].values, entry->bytes, entry->payload_size)) {
        known->size += entry->payload_size;
    }
}

void tw_indices_forget(tw_indices *indices, tw_extent changed) {
    for (size_t i = 0; i < TW_COUNT(indices->tensors); i++) {
        if (tw_extents_overlap(indices->tensors[i].extent, changed)) {
            indices->tensors[i].extent = (tw_extent){0};
            tw_bytes_free(&indices->tensors[i].values);
        }
    }
}

void tw_indices_free(tw_indices *indices) {
    for (size_t i = 0; i < TW_COUNT(indices->tensors); i++) {
        tw_bytes_free(&indices->tensors[i].values);
    }
    *indices = (tw_indices){0};
}

static bool add_range(tw_bytes *ranges, uint64_t start, uint64_t end) {
    return tw_bytes_append(ranges, &(tw_range){start, end - start}, sizeof(tw_range));
}

// A transposed cache has an index for each element, in no useful order. Marking blocks sorts and merges them.
static bool merge_rows(const uint8_t *values, size_t width, const tw_effect *effect, tw_bytes *ranges) {
    const uint64_t size = effect->target.size, blocks = (size + TW_BLOCK_BYTES - 1) / TW_BLOCK_BYTES;
    const uint64_t last_row = (size - 1) / effect->stride;
    uint64_t *bits = tw_alloc_zeroed(tw_bit_words(blocks), sizeof *bits);
    if (!bits) {
        return false;
    }
    for (size_t i = 0; i < effect->indices.size / width; i++) {
        const uint64_t row = width == sizeof(uint32_t) ? ((const uint32_t *)values)[i] : ((const uint64_t *)values)[i];
        if (row <= last_row) {
            const uint64_t end = TW_MIN((row + 1) * effect->stride, size);
            tw_bits_set(bits, row * effect->stride / TW_BLOCK_BYTES, (end - 1) / TW_BLOCK_BYTES + 1, true);
        }
    }
    bool added = true;
    for (uint64_t from = 0, to; added && (from = tw_bits_find(bits, from, blocks, true)) < blocks; from = to) {
        to = tw_bits_find(bits, from, blocks, false);
        added = add_range(ranges, from * TW_BLOCK_BYTES, TW_MIN(to * TW_BLOCK_BYTES, size));
    }
    free(bits);
    return added;
}

bool tw_indices_resolve(const tw_indices *indices, const tw_effect *effect, tw_bytes *ranges) {
    const tw_extent *wanted = &effect->indices;
    ranges->size = 0;
    for (size_t i = 0; effect->stride && effect->target.size && i < TW_COUNT(indices->tensors); i++) {
        const tw_extent *known = &indices->tensors[i].extent;
        const size_t width = indices->tensors[i].width;
        if (known->size && known->buffer == wanted->buffer && known->start == wanted->start &&
            known->size >= wanted->size && width == effect->index_width) {
            return merge_rows(indices->tensors[i].values.data, width, effect, ranges);
        }
    }
    return add_range(ranges, 0, effect->target.size);
}
