#include "client/recovery/checkpoint.h"

#include <assert.h>
#include <inttypes.h>

#include "client/recovery/journal.h"
#include "client/recovery/mirror.h"
#include "client/recovery/origins.h"
#include "core/log.h"
#include "proto/convert.h"

#define RUNS_PER_CAPTURE 2048
#define RUNS_PER_ROUND (1 << 17)

// Rounds are not replayed, so if they are what ends an executor, each rebuild succeeds and the next round ends it
// again.
#define MOST_SUSPICION 12
#define SUSPICION_OF_CRASH 4

// While the program is at work, fetching takes a tenth of a link's time, in pieces that delay a result by little; and
// on average as many bytes as cost the client about 2% of a core.
#define LINK_SHARE 10
#define SHORTEST_FETCH (5 * TW_MILLISECOND)
#define LONGEST_FETCH (50 * TW_MILLISECOND)
#define MOST_CREDIT (500 * TW_MILLISECOND)
#define SMALLEST_FETCH (64 * TW_KIB)
#define LARGEST_FETCH (4 * TW_MIB)
#define BYTES_PER_SECOND (8.0 * TW_MIB)
#define BURST_BYTES (64.0 * TW_MIB)
#define IDLE_TIME (500 * TW_MILLISECOND)

typedef struct {
    tw_image *image;
    tw_run run;
} piece;

// One device's part of a round.
typedef struct tw_transfer {
    tw_state cut; // holds the images of the pieces
    tw_bytes pieces;
    size_t next_piece;
    uint64_t unfetched;
    bool is_pending; // even with no bytes: only a reply shows that the device got this far

    uint8_t *bytes; // of the Fetch under way, or NULL
    uint64_t size;
    int64_t asked_at;
    int64_t credit; // link time that it may take without a rest
    int64_t rests_until;
    double rate; // of its link, in bytes per nanosecond
} transfer;

static struct {
    int64_t interval;
    int64_t due;
    int64_t active_at;
    bool is_behind; // something has happened since the last checkpoint began
    bool has_round;
    bool takes_all;
    int suspicion; // rises with each round that ends in a loss, until a checkpoint is complete
    double allowance;
    int64_t allowance_at;
    uint64_t checkpoints, bytes_fetched;
} self;

void tw_checkpoint_set_interval(int64_t interval) {
    self.interval = interval;
    self.allowance_at = tw_now();
    self.due = tw_now() + interval;
    self.allowance = BURST_BYTES;
}

void tw_checkpoint_note_activity(void) {
    self.active_at = tw_now();
    self.is_behind = true;
}

bool tw_checkpoint_is_due(void) {
    return self.is_behind && !self.has_round && tw_now() >= self.due;
}

// ---- Setting aside

static void capture(tw_mirror *mirror, const piece *pieces, size_t count) {
    uint64_t runs[2 * RUNS_PER_CAPTURE], end = pieces[0].run.start;
    for (size_t i = 0; i < count; i++) {
        runs[2 * i] = pieces[i].run.start - end;
        runs[2 * i + 1] = pieces[i].run.size;
        end = pieces[i].run.start + pieces[i].run.size;
    }
    const tw_region region =
        tw_mirror_region(mirror, pieces[0].image, (tw_run){pieces[0].run.start, end - pieces[0].run.start});
    tw_region_message storage;
    Tw__Capture command = TW__CAPTURE__INIT;
    command.region = tw_region_to_message(&storage, &region);
    command.runs = runs;
    command.n_runs = 2 * count;
    tw_request *request =
        tw_request_new(mirror->stream, TW_REQUEST_COMMAND, &TW_COMMAND(CAPTURE, capture, &command), 0);
    if (request) {
        tw_stream_push(mirror->stream, request);
    }
}

// Clears `takes_all` if the round has no room for all of the image's changes.
static bool stage(tw_mirror *mirror, tw_image *image) {
    transfer *own = mirror->transfer;
    const size_t first = own->pieces.size / sizeof(piece);
    size_t count = first;
    for (tw_run run;; count++) {
        const uint64_t room = TW_CAPTURE_BYTES - own->unfetched;
        if (room < TW_BLOCK_BYTES || count == RUNS_PER_ROUND) {
            self.takes_all = false;
            break;
        }
        if (!tw_image_stage(image, room, &run)) {
            break;
        }
        if (!tw_bytes_append(&own->pieces, &(piece){image, run}, sizeof(piece))) {
            return false;
        }
        own->unfetched += run.size;
    }
    for (size_t at = first; at < count; at += RUNS_PER_CAPTURE) {
        capture(mirror, (const piece *)own->pieces.data + at, TW_MIN(count - at, RUNS_PER_CAPTURE));
    }
    return true;
}

static bool begin_transfer(tw_mirror *mirror) {
    if (!(mirror->transfer || (mirror->transfer = tw_new(transfer))) ||
        !tw_state_copy(&mirror->transfer->cut, &mirror->now)) {
        return false;
    }
    mirror->transfer->is_pending = true;
    for (size_t handle = 0; handle < mirror->now.buffer_capacity; handle++) {
        tw_image *image = mirror->now.buffers[handle].image;
        if (image && !stage(mirror, image)) {
            return false;
        }
    }
    return true;
}

bool tw_checkpoint_begin(tw_error *error) {
    assert(!self.has_round);
    if (self.suspicion >= MOST_SUSPICION) {
        return tw_fail(error, TW_UNAVAILABLE, "workers keep failing while checkpoints are taken");
    }
    if (!tw_mirrors_are_at_rest()) {
        self.due = tw_now() + TW_MIN(self.interval, 10 * TW_MILLISECOND);
        return true;
    }
    self.has_round = self.takes_all = true;
    for (tw_mirror *mirror = NULL; (mirror = tw_mirror_after(mirror));) {
        if (!begin_transfer(mirror)) {
            return tw_fail_memory(error);
        }
    }
    self.is_behind = !self.takes_all;
    self.due = self.takes_all ? tw_now() + self.interval : 0;
    return !self.takes_all || tw_journal_cut(error);
}

// ---- Fetching

static bool start_fetch(tw_stream *stream, transfer *own, bool is_idle, tw_error *error) {
    const int64_t now = tw_now();
    const int64_t duration = is_idle ? LONGEST_FETCH : TW_MIN(TW_MAX(own->credit, SHORTEST_FETCH), LONGEST_FETCH);
    const uint64_t size = (uint64_t)TW_MIN(own->rate * (double)duration, LARGEST_FETCH);
    Tw__Fetch fetch = TW__FETCH__INIT;
    fetch.size = own->size = TW_MIN(TW_MAX(size, SMALLEST_FETCH), own->unfetched);
    if (!(own->bytes = tw_alloc(own->size))) {
        return tw_fail_memory(error);
    }
    own->asked_at = now;
    own->unfetched -= own->size;
    self.allowance -= is_idle ? 0 : (double)own->size;
    stream->fetch_ended = 0;
    tw_request *request = tw_request_new(stream, TW_REQUEST_FETCH, &TW_COMMAND(FETCH, fetch, &fetch), 0);
    if (request) {
        request->read.into = own->bytes;
        request->read.size = request->read.left = own->size;
        tw_stream_push(stream, request);
    }
    return true;
}

static bool finish_fetch(const tw_stream *stream, transfer *own, tw_error *error) {
    for (uint64_t done = 0; done < own->size;) {
        piece *next = (piece *)own->pieces.data + own->next_piece;
        const tw_run part = {next->run.start, TW_MIN(next->run.size, own->size - done)};
        if (!tw_image_store(next->image, part, own->bytes + done, error)) {
            return false;
        }
        done += part.size;
        next->run = (tw_run){part.start + part.size, next->run.size - part.size};
        own->next_piece += next->run.size == 0;
    }
    // Bytes that came in one burst say little about the link, so the estimate rises only step by step.
    const int64_t duration = TW_MAX(stream->fetch_ended - stream->fetch_began, 1);
    if (own->size >= SMALLEST_FETCH) {
        own->rate = TW_MIN((double)own->size / (double)duration, 4.0 * (double)own->size / SHORTEST_FETCH);
    }
    // Waiting behind a prompt earns a share too, so that its checkpoint follows it closely.
    own->credit += (stream->fetch_ended - own->asked_at) / LINK_SHARE - TW_MIN(duration, 2 * LONGEST_FETCH);
    own->rests_until = stream->fetch_ended + LINK_SHARE * TW_MAX(-own->credit, 0);
    own->credit = TW_MIN(TW_MAX(own->credit, 0), MOST_CREDIT);
    own->is_pending = own->unfetched != 0;
    self.bytes_fetched += own->size;
    free(own->bytes);
    own->bytes = NULL;
    return true;
}

static bool advance_transfer(tw_stream *stream, transfer *own, int64_t *due, tw_error *error) {
    if (own->bytes && stream->fetch_ended && !finish_fetch(stream, own, error)) {
        return false;
    }
    if (own->bytes || !own->is_pending) {
        return true;
    }
    const int64_t now = tw_now(), idle_at = self.active_at + IDLE_TIME;
    const int64_t solvent_at = now + (int64_t)(TW_MAX(-self.allowance, 0) / BYTES_PER_SECOND * (double)TW_SECOND);
    const int64_t start = TW_MIN(TW_MAX(own->rests_until, solvent_at), idle_at);
    if (start > now) {
        *due = TW_MIN(*due, start);
        return true;
    }
    return start_fetch(stream, own, now >= idle_at, error);
}

static void end_transfer(transfer *own) {
    tw_state_free(&own->cut);
    tw_bytes_free(&own->pieces);
    free(own->bytes);
    *own = (transfer){.rests_until = own->rests_until, .rate = own->rate};
}

static void commit(tw_mirror *mirror) {
    tw_state *cut = &mirror->transfer->cut;
    for (size_t handle = 0; handle < cut->buffer_capacity; handle++) {
        if (cut->buffers[handle].image) {
            tw_image_commit(cut->buffers[handle].image);
        }
    }
    tw_state_free(&mirror->checkpoint);
    mirror->checkpoint = *cut;
    *cut = (tw_state){0};
}

static void end_round(void) {
    for (tw_mirror *mirror = NULL; (mirror = tw_mirror_after(mirror));) {
        if (mirror->transfer) {
            assert(!mirror->transfer->is_pending && !mirror->transfer->unfetched);
            if (self.takes_all) {
                commit(mirror);
            }
            end_transfer(mirror->transfer);
        }
    }
    if (self.takes_all) {
        tw_journal_commit();
        tw_origins_forget(false);
        self.suspicion = 0;
        tw_log(TW_LOG_DEBUG, "checkpoint %" PRIu64 " is complete", ++self.checkpoints);
    }
    self.has_round = false;
}

bool tw_checkpoint_advance(int64_t *due, tw_error *error) {
    const int64_t now = tw_now();
    self.allowance =
        TW_MIN(self.allowance + (double)(now - self.allowance_at) / (double)TW_SECOND * BYTES_PER_SECOND, BURST_BYTES);
    self.allowance_at = now;
    bool is_pending = false;
    for (tw_mirror *mirror = NULL; self.has_round && (mirror = tw_mirror_after(mirror));) {
        if (mirror->transfer && !advance_transfer(mirror->stream, mirror->transfer, due, error)) {
            return false;
        }
        is_pending |= mirror->transfer && mirror->transfer->is_pending;
    }
    if (self.has_round && !is_pending) {
        end_round();
    }
    *due = self.is_behind && !self.has_round ? TW_MIN(*due, self.due) : *due;
    return true;
}

void tw_checkpoint_abandon(bool after_crash) {
    self.suspicion += !self.has_round ? 0 : after_crash ? SUSPICION_OF_CRASH : 1;
    for (tw_mirror *mirror = NULL; (mirror = tw_mirror_after(mirror));) {
        for (size_t handle = 0; handle < mirror->now.buffer_capacity; handle++) {
            if (mirror->now.buffers[handle].image) {
                tw_image_unstage(mirror->now.buffers[handle].image);
            }
        }
        if (mirror->transfer) {
            end_transfer(mirror->transfer);
        }
    }
    self.has_round = false;
    self.is_behind = true;
}

void tw_checkpoint_close(void) {
    for (tw_mirror *mirror = NULL; (mirror = tw_mirror_after(mirror));) {
        if (mirror->transfer) {
            tw_state_free(&mirror->transfer->cut);
        }
    }
}

void tw_checkpoint_log_counts(void) {
    tw_log(TW_LOG_INFO, "recovery: checkpoints=%" PRIu64 " fetched=%" PRIu64, self.checkpoints, self.bytes_fetched);
}
