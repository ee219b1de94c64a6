#include "client/recovery/fetcher.h"

#include "proto/convert.h"

#define RANGES_PER_CAPTURE 2048
#define RANGES_PER_SNAPSHOT (1 << 17)

#define EAGER_PIECE TW_CHUNK_BYTES

#define LINK_SHARE 10
#define USUAL_RATE 0.125 // 1 Gbit/s, in bytes per nanosecond, for a link that has not been measured yet
#define MOST_CREDIT (500 * TW_MILLISECOND)

// A Fetch is kept this short, so that it delays the program's next result by little.
#define SHORTEST_FETCH (5 * TW_MILLISECOND)
#define LONGEST_FETCH (50 * TW_MILLISECOND)
#define SMALLEST_FETCH (64 * TW_KIB)
#define LARGEST_FETCH (4 * TW_MIB)

typedef enum {
    DONE,
    RESTING,
    FETCHING,
} fetcher_state;

typedef enum {
    SNAPSHOT,
    FETCH,
    STORE,
    ABANDON,
} fetcher_event;

typedef struct {
    tw_shadow_buffer *buffer;
    tw_range range;
} piece;

struct tw_fetcher {
    tw_fetcher_setup setup;
    fetcher_state state;

    tw_bytes pieces; // of the snapshot, in the order in which the worker sends them
    size_t next_piece;
    uint64_t unfetched;

    // The Fetch under way. The I/O thread writes the bytes, `last_size` and `began_at`, and then `ended_at`.
    uint8_t *bytes;
    uint64_t size;
    int64_t asked_at;
    uint64_t last_size; // An eager snapshot has several Fetches, and only the last is timed.
    int64_t began_at;
    _Atomic int64_t ended_at;

    int64_t credit; // the link's time that it may take without a rest
    int64_t rests_until;
    double rate; // of the link, in bytes per nanosecond
};

// Even a snapshot of no bytes gets one Fetch, because only its reply shows that the device has got this far.
static void transition(tw_fetcher *self, fetcher_event event) {
    self->state = event == FETCH ? FETCHING : event == SNAPSHOT || (event == STORE && self->unfetched) ? RESTING : DONE;
    if (self->state != FETCHING) {
        free(self->bytes);
        self->bytes = NULL;
    }
    if (self->state == DONE) {
        tw_bytes_free(&self->pieces);
        self->next_piece = self->unfetched = 0;
        self->credit = 0;
    }
}

tw_fetcher *tw_fetcher_new(const tw_fetcher_setup *setup) {
    tw_fetcher *self = tw_new(tw_fetcher);
    if (self) {
        self->setup = *setup;
    }
    return self;
}

void tw_fetcher_abandon(tw_fetcher *self) {
    transition(self, ABANDON);
}

void tw_fetcher_free(tw_fetcher *self) {
    if (self) {
        tw_fetcher_abandon(self);
        free(self);
    }
}

bool tw_fetcher_is_done(const tw_fetcher *self) {
    return self->state == DONE;
}

// ---- The snapshot

static void queue_capture(const tw_fetcher *self, const tw_shadow *shadow, const piece *pieces, size_t count) {
    uint64_t lengths[2 * RANGES_PER_CAPTURE], end = pieces[0].range.start;
    for (size_t i = 0; i < count; i++) {
        lengths[2 * i] = pieces[i].range.start - end;
        lengths[2 * i + 1] = pieces[i].range.size;
        end = pieces[i].range.start + pieces[i].range.size;
    }
    const tw_range whole = {pieces[0].range.start, end - pieces[0].range.start};
    const tw_region region = tw_shadow_region(shadow, self->setup.device, pieces[0].buffer, whole);
    tw_region_message storage;
    Tw__Capture capture = TW__CAPTURE__INIT;
    capture.region = tw_region_to_message(&storage, &region);
    capture.runs = lengths;
    capture.n_runs = 2 * count;
    tw_device_table_push(self->setup.devices, self->setup.device,
                         tw_request_new(TW_REQUEST_COMMAND, &TW_COMMAND(CAPTURE, capture, &capture), NULL, 0));
}

static bool stage_buffer(tw_fetcher *self, tw_shadow_buffer *buffer, bool *took_all) {
    for (tw_range range;;) {
        const uint64_t room = TW_CAPTURE_BYTES - self->unfetched;
        if (room < TW_BLOCK_BYTES || self->pieces.size == RANGES_PER_SNAPSHOT * sizeof(piece)) {
            *took_all = false;
            return true;
        }
        if (!tw_shadow_buffer_stage(buffer, TW_MIN(room, EAGER_PIECE), &range)) {
            return true;
        }
        if (!tw_bytes_append(&self->pieces, &(piece){buffer, range}, sizeof(piece))) {
            return false;
        }
        self->unfetched += range.size;
    }
}

bool tw_fetcher_stage(tw_fetcher *self, const tw_shadow *shadow, uint64_t *size, bool *took_all) {
    const tw_device_state *state = tw_shadow_state(shadow, self->setup.device);
    transition(self, SNAPSHOT);
    for (uint32_t handle = 0; handle < tw_device_state_buffer_limit(state); handle++) {
        tw_shadow_buffer *buffer = tw_device_state_buffer(state, handle);
        if (buffer && !stage_buffer(self, buffer, took_all)) {
            return false;
        }
    }
    *size += self->unfetched;
    return true;
}

int64_t tw_fetcher_cost(const tw_fetcher *self) {
    return (int64_t)((double)self->unfetched * LINK_SHARE / (self->rate > 0 ? self->rate : USUAL_RATE));
}

static void on_fetched(void *context, tw_request *request) {
    tw_fetcher *self = context;
    self->last_size = request->read.size;
    self->began_at = request->read.began_at;
    self->ended_at = self->setup.runtime->now();
    self->setup.wake(self->setup.context);
}

// Makes room for the next `size` bytes of the snapshot.
static bool begin_fetching(tw_fetcher *self, uint64_t size) {
    if (!(self->bytes = tw_alloc(size))) {
        return false;
    }
    self->size = size;
    self->asked_at = self->setup.runtime->now();
    self->ended_at = 0;
    self->unfetched -= size;
    transition(self, FETCH);
    return true;
}

// `start` counts within that room. The Fetch that fills it reports the end.
static void queue_fetch(tw_fetcher *self, uint64_t start, uint64_t size) {
    Tw__Fetch fetch = TW__FETCH__INIT;
    fetch.size = size;
    tw_request *request =
        tw_request_new_read(TW_REQUEST_FETCH, &TW_COMMAND(FETCH, fetch, &fetch), self->bytes + start, size);
    if (request && start + size == self->size) {
        request->on_success = on_fetched;
        request->context = self;
    }
    tw_device_table_push(self->setup.devices, self->setup.device, request);
}

static bool lacks_room(const tw_fetcher *self) {
    const tw_device_place row = tw_device_table_row(self->setup.devices, self->setup.device);
    return self->unfetched > tw_bulletin_snapshot_room(tw_session_bulletin(row.session), row.index);
}

bool tw_fetcher_take_snapshot(tw_fetcher *self, const tw_shadow *shadow, bool is_eager) {
    is_eager |= lacks_room(self);
    if (is_eager && !begin_fetching(self, self->unfetched)) {
        return false;
    }
    const piece *pieces = (const piece *)self->pieces.data;
    const size_t count = self->pieces.size / sizeof(piece);
    uint64_t start = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        uint64_t size = 0;
        while (end < count && end - first < RANGES_PER_CAPTURE && pieces[end].buffer == pieces[first].buffer &&
               (!is_eager || size + pieces[end].range.size <= EAGER_PIECE)) {
            size += pieces[end++].range.size;
        }
        queue_capture(self, shadow, pieces + first, end - first);
        if (is_eager) {
            queue_fetch(self, start, size);
        }
        start += size;
    }
    if (is_eager && !count) {
        queue_fetch(self, 0, 0);
    }
    return true;
}

// ---- Fetching

int64_t tw_fetcher_ready_at(const tw_fetcher *self) {
    return self->state == RESTING ? self->rests_until : TW_NEVER;
}

bool tw_fetcher_fetch(tw_fetcher *self, bool is_idle, uint64_t *size, tw_error *error) {
    const int64_t duration = is_idle ? LONGEST_FETCH : TW_MIN(TW_MAX(self->credit, SHORTEST_FETCH), LONGEST_FETCH);
    const uint64_t affordable = (uint64_t)TW_MIN(self->rate * (double)duration, LARGEST_FETCH);
    *size = TW_MIN(TW_MAX(affordable, SMALLEST_FETCH), self->unfetched);
    if (!begin_fetching(self, *size)) {
        return tw_fail_memory(error);
    }
    queue_fetch(self, 0, *size);
    return true;
}

static void plan_rest(tw_fetcher *self) {
    const int64_t duration = TW_MAX(self->ended_at - self->began_at, 1);
    // Bytes that came in one burst say little about the link, so the estimate rises only step by step.
    if (self->last_size >= SMALLEST_FETCH) {
        const double size = (double)self->last_size;
        self->rate = TW_MIN(size / (double)duration, 4.0 * size / SHORTEST_FETCH);
    }
    self->credit += (self->ended_at - self->asked_at) / LINK_SHARE - TW_MIN(duration, 2 * LONGEST_FETCH);
    self->rests_until = self->ended_at + LINK_SHARE * TW_MAX(-self->credit, 0);
    self->credit = TW_MIN(TW_MAX(self->credit, 0), MOST_CREDIT);
}

bool tw_fetcher_store(tw_fetcher *self, uint64_t *stored, tw_error *error) {
    if (self->state != FETCHING || !self->ended_at) {
        return true;
    }
    bool is_stored = true;
    for (uint64_t done = 0; done < self->size;) {
        piece *next = (piece *)self->pieces.data + self->next_piece;
        const tw_range part = {next->range.start, TW_MIN(next->range.size, self->size - done)};
        is_stored = is_stored && tw_shadow_buffer_store(next->buffer, part, self->bytes + done, error);
        done += part.size;
        next->range = (tw_range){part.start + part.size, next->range.size - part.size};
        self->next_piece += next->range.size == 0;
    }
    *stored += self->size;
    plan_rest(self);
    transition(self, STORE);
    return is_stored;
}
