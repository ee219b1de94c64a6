#include "client/plugin/read_ahead.h"

#include <string.h>

#include "client/plugin/fatal.h"
#include "core/memory.h"

#define FIRST_WINDOW (256 * TW_KIB)
#define WINDOW_GROWTH 4
#define MOST_EXTENTS 65536 // in a pattern, and in a fetch

// A server saves its sequences one after the other, and their cells are mixed. So where the extents fill this share of
// their span, all of it is fetched, and a margin after it.
#define DENSE_SHARE 8
#define MARGIN (16 * TW_KIB)

typedef struct {
    uint64_t start, size;
} extent;

typedef struct {
    extent place;    // in the buffer
    uint64_t offset; // in `bytes`
} piece;

struct tw_read_ahead {
    tw_cluster_device *row;
    _Atomic bool is_in_use;
    pthread_mutex_t lock; // guards what follows, also while waiting for the worker

    // The tensor that is being read.
    uint64_t buffer;
    extent tensor;
    tw_bytes extents; // those that have been read from it, counted from its start
    uint64_t window;

    // The one before it.
    tw_bytes pattern; // its extents
    uint64_t step;    // from its start to that of this one, or 0

    // What the last fetch brought: pieces of `buffer`, in order and apart.
    tw_bytes pieces;
    uint8_t *bytes;
    uint64_t size;
};

#define COUNT_OF(array, type) ((array).size / sizeof(type))

static uint64_t end_of(extent bytes) {
    return bytes.start + bytes.size;
}

static bool contains(extent outer, extent inner) {
    return outer.start <= inner.start && end_of(inner) <= end_of(outer);
}

tw_read_ahead *tw_read_ahead_new(tw_cluster_device *row) {
    tw_read_ahead *self = tw_new(tw_read_ahead);
    if (self) {
        self->row = row;
        pthread_mutex_init(&self->lock, NULL);
    }
    return self;
}

static void drop_pieces(tw_read_ahead *self) {
    tw_bytes_free(&self->pieces);
    free(self->bytes);
    self->bytes = NULL;
    self->size = 0;
}

// A fetch raises `is_in_use` before it queues its reads. If the flag is down, they will therefore follow the change.
void tw_read_ahead_drop(tw_read_ahead *self) {
    if (self->is_in_use) {
        pthread_mutex_lock(&self->lock);
        drop_pieces(self);
        tw_bytes_free(&self->extents);
        tw_bytes_free(&self->pattern);
        self->buffer = self->step = 0;
        self->is_in_use = false;
        pthread_mutex_unlock(&self->lock);
    }
}

// ---- Learning

static void move_to(tw_read_ahead *self, uint64_t buffer, extent tensor) {
    if (buffer != self->buffer) {
        drop_pieces(self);
    } else if (tensor.start > self->tensor.start) {
        self->step = tensor.start - self->tensor.start;
    }
    tw_bytes_free(&self->pattern);
    self->pattern = self->extents;
    self->extents = (tw_bytes){0};
    self->buffer = buffer;
    self->tensor = tensor;
    self->window = 0;
}

// Extents are kept in order. One that goes backwards, or for which there is no memory, is merely not learned.
static void learn(tw_read_ahead *self, extent wanted) {
    const size_t count = COUNT_OF(self->extents, extent);
    extent *last = count ? (extent *)self->extents.data + count - 1 : NULL;
    if (last && wanted.start <= end_of(*last) + TW_BRIDGED_GAP) {
        last->size = TW_MAX(end_of(*last), end_of(wanted)) - last->start;
    } else if (count < MOST_EXTENTS) {
        const bool learned = tw_bytes_append(&self->extents, &wanted, sizeof wanted);
        (void)learned;
    }
}

// ---- Choosing what to fetch

static bool add_piece(tw_read_ahead *self, extent place) {
    const bool added = tw_bytes_append(&self->pieces, &(piece){place, self->size}, sizeof(piece));
    self->size += added ? place.size : 0;
    return added;
}

static bool plan_window(tw_read_ahead *self, extent wanted) {
    const uint64_t size = TW_MIN(TW_MAX(wanted.size, self->window), self->tensor.size - wanted.start);
    return size > wanted.size && add_piece(self, (extent){self->tensor.start + wanted.start, size});
}

// Plans the extents in as many tensors as fit, from the one at `start` on.
static bool plan_tensors(tw_read_ahead *self, const extent *extents, size_t count, uint64_t start, uint64_t step,
                         uint64_t tensors) {
    bool planned = tensors > 0;
    for (uint64_t tensor = 0; planned && tensor < tensors; tensor++) {
        for (size_t i = 0; planned && i < count; i++) {
            planned = add_piece(self, (extent){start + tensor * step + extents[i].start, extents[i].size});
        }
    }
    return planned;
}

static bool plan_pattern(tw_read_ahead *self, extent wanted, uint64_t limit) {
    const extent *extents = (const extent *)self->pattern.data;
    size_t count = COUNT_OF(self->pattern, extent);
    const extent tensor = self->tensor;
    uint64_t bytes = 0;
    bool foreseen = false;
    for (size_t i = 0; i < count; i++) {
        bytes += extents[i].size;
        foreseen |= contains(extents[i], wanted);
    }
    if (!foreseen || end_of(extents[count - 1]) > tensor.size || self->step < tensor.size) {
        return false;
    }
    const extent span = {extents[0].start, TW_MIN(end_of(extents[count - 1]) + MARGIN, tensor.size) - extents[0].start};
    if (span.size <= FIRST_WINDOW && span.size <= TW_MAX(DENSE_SHARE * bytes, 4 * MARGIN)) {
        extents = &span;
        count = 1;
        bytes = span.size;
    }
    // Keys and values take turns, and are read in two passes. If there is room, one fetch serves both passes.
    const uint64_t room = TW_MIN(TW_STAGED_READ_BYTES / bytes, MOST_EXTENTS / count);
    const uint64_t first = tensor.start % tensor.size, all = (limit - first) / tensor.size;
    if (self->step % tensor.size == 0 && all <= room) {
        return plan_tensors(self, extents, count, first, tensor.size, all);
    }
    const uint64_t following = (limit - end_of(tensor)) / self->step + 1;
    return plan_tensors(self, extents, count, tensor.start, self->step, TW_MIN(following, room));
}

// ---- Reading

static bool fetch(tw_read_ahead *self, const tw_tensor *whole) {
    if (!(self->bytes = tw_alloc(self->size))) {
        return false;
    }
    const piece *pieces = (const piece *)self->pieces.data;
    uint64_t number = 0;
    for (size_t i = 0; i < COUNT_OF(self->pieces, piece) && number != TW_LOST_READ; i++) {
        const tw_region region = {*whole, pieces[i].place.start, pieces[i].place.size};
        number = tw_cluster_read(self->row, NULL, &region, self->bytes + pieces[i].offset);
    }
    tw_await_read(self->row, NULL, number);
    return true;
}

static int compare_with_piece(const void *key, const void *candidate) {
    const extent *wanted = key, *place = &((const piece *)candidate)->place;
    return wanted->start < place->start ? -1 : !contains(*place, *wanted);
}

static bool copy_if_held(const tw_read_ahead *self, extent wanted, void *data) {
    wanted.start += self->tensor.start;
    const piece *found = self->bytes ? bsearch(&wanted, self->pieces.data, COUNT_OF(self->pieces, piece), sizeof(piece),
                                               compare_with_piece)
                                     : NULL;
    if (found) {
        memcpy(data, self->bytes + found->offset + (wanted.start - found->place.start), wanted.size);
    }
    return found != NULL;
}

// The first read of a tensor says nothing about the next, so it gets no window.
static bool fetch_around(tw_read_ahead *self, extent wanted, const tw_tensor *whole, uint64_t limit) {
    drop_pieces(self);
    bool planned = plan_pattern(self, wanted, limit);
    if (!planned) {
        drop_pieces(self);
        self->window =
            self->extents.size ? TW_MIN(TW_MAX(WINDOW_GROWTH * self->window, FIRST_WINDOW), TW_STAGED_READ_BYTES) : 0;
        planned = plan_window(self, wanted);
    }
    return planned && fetch(self, whole);
}

bool tw_read_ahead_get(tw_read_ahead *self, const tw_region *region, uint64_t tensor_size, uint64_t buffer_size,
                       void *data) {
    const tw_tensor whole =
        tw_whole_buffer(tw_cluster_info(self->row), (uint32_t)region->tensor.buffer, buffer_size, TW_USAGE_ANY);
    const uint64_t limit = (uint64_t)whole.ne[0] * whole.nb[0];
    const extent tensor = {region->tensor.offset, tensor_size}, wanted = {region->start, region->size};
    // A device that rearranges quantized tensors undoes that only when they are read with their own type.
    const tw_remote_info *info = tw_cluster_info(self->row);
    const bool is_rearranged = info->opaque_weights && info->vocabulary.types[region->tensor.type].block_elements > 1;
    if (region->tensor.usage != TW_USAGE_ANY || is_rearranged || end_of(tensor) > limit) {
        return false;
    }
    pthread_mutex_lock(&self->lock);
    self->is_in_use = true;
    if (whole.buffer != self->buffer || tensor.start != self->tensor.start || tensor.size != self->tensor.size) {
        move_to(self, whole.buffer, tensor);
    }
    const bool copied = copy_if_held(self, wanted, data) ||
                        (fetch_around(self, wanted, &whole, limit) && copy_if_held(self, wanted, data));
    learn(self, wanted);
    pthread_mutex_unlock(&self->lock);
    return copied;
}
