#include "client/plugin/transfers.h"

#include <string.h>

#include "client/cluster/copy.h"
#include "client/plugin/buffer.h"
#include "client/plugin/fatal.h"
#include "core/memory.h"
#include "proto/convert.h"

// Bytes of a view are named as bytes of the tensor that it views, which is the one that the device has initialised.
tw_remote *tw_locate_bytes(tw_region *region, const struct ggml_tensor *tensor, size_t offset, size_t size) {
    ggml_backend_buffer_t buffer = tw_buffer_of(tensor);
    tw_remote *remote = tw_buffer_remote(buffer);
    tw_stop_if_forked();
    const struct ggml_tensor *viewed = tensor->view_src;
    if (viewed && tw_range_fits(tensor->view_offs + offset, size, tw_ggml.nbytes(viewed))) {
        offset += tensor->view_offs;
        tensor = viewed;
    }
    tw_tensor_init(&region->tensor);
    tw_describe_place(&region->tensor, tensor, buffer);
    region->start = offset;
    region->size = size;
    tw_error error;
    tw_remote_lock(remote);
    const bool described = tw_describe_shape(remote, &region->tensor, tensor, &error);
    tw_remote_unlock(remote);
    if (!described) {
        tw_session_fail(tw_cluster_session(tw_remote_row(remote)), &error);
    }
    return described ? remote : NULL;
}

static tw_cluster_device *row_of(const struct ggml_tensor *tensor) {
    return tw_remote_row(tw_buffer_remote(tw_buffer_of(tensor)));
}

// ---- Changing

// Rows that follow each other in the tensor take one command together.
static size_t rows_per_command(tw_rows rows) {
    return rows.tensor_stride == rows.size ? rows.count : 1;
}

void tw_write_rows(const struct ggml_tensor *tensor, const void *data, tw_rows rows) {
    const size_t together = rows_per_command(rows);
    const bool is_contiguous = together == 1 || rows.data_stride == rows.size;
    for (size_t row = 0; rows.size && row < rows.count; row += together) {
        tw_region region;
        tw_remote *remote =
            tw_locate_bytes(&region, tensor, rows.offset + row * rows.tensor_stride, together * rows.size);
        if (remote) {
            tw_cluster_write(tw_remote_row(remote), &region, (const char *)data + row * rows.data_stride,
                             is_contiguous ? 1 : together, is_contiguous ? 0 : rows.data_stride);
            tw_read_ahead_drop(tw_remote_read_ahead(remote));
        }
    }
}

void tw_fill_tensor(const struct ggml_tensor *tensor, uint8_t value, size_t offset, size_t size) {
    tw_region region;
    tw_remote *remote = tw_locate_bytes(&region, tensor, offset, size);
    if (remote) {
        tw_region_message storage;
        Tw__Fill fill = TW__FILL__INIT;
        fill.region = tw_region_to_message(&storage, &region);
        fill.value = value;
        tw_cluster_command(tw_remote_row(remote), &TW_COMMAND(FILL, fill, &fill));
        tw_read_ahead_drop(tw_remote_read_ahead(remote));
    }
}

bool tw_copy_tensor(const struct ggml_tensor *from, const struct ggml_tensor *to) {
    const size_t size = tw_ggml.nbytes(from);
    if (size == 0 || !tw_buffer_of(from) || !tw_buffer_of(to)) {
        return size == 0;
    }
    tw_region source;
    tw_region target;
    tw_remote *sender = tw_locate_bytes(&source, from, 0, size);
    tw_remote *receiver = tw_locate_bytes(&target, to, 0, size);
    if (sender && receiver) {
        tw_cluster_copy(tw_remote_row(sender), &source, tw_remote_row(receiver), &target);
        tw_read_ahead_drop(tw_remote_read_ahead(receiver));
    }
    return sender && receiver;
}

// ---- Reading

uint64_t tw_start_read(tw_reader *reader, const struct ggml_tensor *tensor, void *data, tw_rows rows) {
    const size_t together = rows_per_command(rows);
    uint64_t number = 0;
    for (size_t row = 0; number != TW_LOST_READ && row < rows.count; row += together) {
        tw_region region;
        tw_remote *remote =
            tw_locate_bytes(&region, tensor, rows.offset + row * rows.tensor_stride, together * rows.size);
        number = remote ? tw_cluster_read_rows(tw_remote_row(remote), reader, &region,
                                               (char *)data + row * rows.data_stride, together, rows.data_stride)
                        : TW_LOST_READ;
    }
    return number;
}

void tw_read_tensor(const struct ggml_tensor *tensor, void *data, size_t offset, size_t size) {
    tw_region region;
    tw_remote *remote = tw_locate_bytes(&region, tensor, offset, size);
    uint64_t span;
    if (!remote ||
        !tw_tensor_span(&region.tensor, &tw_cluster_info(tw_remote_row(remote))->vocabulary.types[region.tensor.type],
                        &span)) {
        tw_await_read(row_of(tensor), NULL, TW_LOST_READ);
    } else if (!tw_read_ahead_get(tw_remote_read_ahead(remote), &region, span,
                                  tw_ggml.backend_buffer_get_size(tw_buffer_of(tensor)), data)) {
        tw_await_read(tw_remote_row(remote), NULL, tw_cluster_read(tw_remote_row(remote), NULL, &region, data));
    }
}

void tw_read_rows(const struct ggml_tensor *tensor, void *data, tw_rows rows) {
    tw_await_read(row_of(tensor), NULL, tw_start_read(NULL, tensor, data, rows));
}

// Reads that follow each other closely in one tensor, and are fetched as one.
typedef struct {
    size_t first, end;
    size_t span;
} read_group;

static read_group group_at(const tw_reads *reads, size_t first) {
    read_group group = {first, first, 0};
    for (; group.end < reads->count && reads->tensors[group.end] == reads->tensors[first]; group.end++) {
        const size_t start = reads->offsets[group.end] - reads->offsets[first], end = start + reads->sizes[group.end];
        if (group.end > first && (start - group.span > TW_BRIDGED_GAP || end > TW_CHUNK_BYTES)) {
            break;
        }
        group.span = end;
    }
    return group;
}

static size_t staged_size(read_group group) {
    return group.end - group.first > 1 ? group.span : 0;
}

static void scatter(const tw_reads *reads, read_group group, const uint8_t *bytes) {
    for (size_t i = group.first; staged_size(group) && i < group.end; i++) {
        if (reads->sizes[i]) {
            memcpy(reads->data[i], bytes + (reads->offsets[i] - reads->offsets[group.first]), reads->sizes[i]);
        }
    }
}

// Makes the reads from `first` on with one wait, as far as the staging memory goes. Returns the first that is left.
static size_t read_some(const tw_reads *reads, size_t first) {
    size_t end = first, size = 0;
    for (read_group group; end < reads->count && size < TW_STAGED_READ_BYTES; end = group.end) {
        group = group_at(reads, end);
        size += staged_size(group);
    }
    tw_cluster_device *row = row_of(reads->tensors[first]);
    uint8_t *staging = tw_alloc(size);
    if (!staging) {
        tw_session_fail_for_memory(tw_cluster_session(row));
        tw_await_read(row, NULL, TW_LOST_READ);
        return end;
    }
    uint64_t number = 0;
    read_group group;
    for (size_t at = first, staged = 0; at < end; at = group.end, staged += staged_size(group)) {
        group = group_at(reads, at);
        void *into = staged_size(group) ? staging + staged : reads->data[at];
        number = group.span ? tw_start_read(NULL, reads->tensors[at], into, tw_one_row(reads->offsets[at], group.span))
                            : number;
    }
    tw_await_read(row, NULL, number);
    for (size_t at = first, staged = 0; at < end; at = group.end, staged += staged_size(group)) {
        group = group_at(reads, at);
        scatter(reads, group, staging + staged);
    }
    free(staging);
    return end;
}

void tw_read_batch(const tw_reads *reads) {
    for (size_t first = 0; first < reads->count;) {
        first = read_some(reads, first);
    }
}
