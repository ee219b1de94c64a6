// A checkpoint's bytes are set aside at the speed of memory, so that the client can fetch them at its leisure.
#include <inttypes.h>
#include <string.h>

#include "core/text.h"
#include "worker/executor/commands.h"

// A read from a GPU has a high fixed cost, so runs below this are picked out of a larger read.
#define SHORT_RUN (16 * TW_KIB)

// `window` is what the lane's scratch memory holds.
static bool take_run(tw_lane *lane, const tw_region *run, uint64_t end, tw_region *window, tw_error *error) {
    tw_buffer *buffer = lane->buffers[run->tensor.buffer];
    uint8_t *room = tw_bytes_extend(&lane->captured, run->size);
    if (!room) {
        return tw_fail_memory(error);
    }
    if (lane->info->is_cpu || run->size >= SHORT_RUN) {
        return lane->engine->read(lane->device, buffer, run, room, error);
    }
    if (run->start + run->size > window->start + window->size) {
        *window = (tw_region){run->tensor, run->start, TW_MIN(end - run->start, TW_CHUNK_BYTES)};
        if (!lane->engine->read(lane->device, buffer, window, lane->scratch, error)) {
            return false;
        }
    }
    memcpy(room, lane->scratch + (run->start - window->start), run->size);
    return true;
}

bool tw_do_capture(tw_lane *lane, const Tw__Capture *capture, tw_error *error) {
    tw_region run;
    if (!tw_lane_region(lane, &run, capture->region, error)) {
        return false;
    }
    const uint64_t end = run.start + run.size;
    tw_region window = {0};
    for (size_t i = 0; i < capture->n_runs; i += 2, run.start += run.size) {
        run.size = i + 1 < capture->n_runs ? capture->runs[i + 1] : 0;
        if (run.size == 0 || !tw_range_fits(capture->runs[i], run.size, end - run.start)) {
            return tw_fail(error, TW_INVALID, "a run of a capture is empty, or not within its region");
        }
        if (run.size > TW_CAPTURE_BYTES - lane->captured.size) {
            return tw_fail(error, TW_EXHAUSTED, "captured bytes are past the limit of %s",
                           tw_size_text(TW_CAPTURE_BYTES).text);
        }
        run.start += capture->runs[i];
        if (!take_run(lane, &run, end, &window, error)) {
            return false;
        }
    }
    return true;
}

bool tw_do_fetch(tw_lane *lane, const Tw__Fetch *fetch, tw_error *error) {
    if (fetch->size > lane->captured.size - lane->fetched) {
        return tw_fail(error, TW_INVALID, "a fetch of %" PRIu64 " bytes, with %zu captured", fetch->size,
                       lane->captured.size - lane->fetched);
    }
    // From this reply to the last, the client sees how fast its link is.
    if (!tw_outbox_reply(&lane->outbox, error)) {
        return false;
    }
    for (const size_t end = lane->fetched + fetch->size; lane->fetched < end;) {
        const size_t size = TW_MIN(end - lane->fetched, TW_CHUNK_BYTES);
        uint8_t *room = tw_outbox_extend(&lane->outbox, size, error);
        if (!room) {
            return false;
        }
        memcpy(room, lane->captured.data + lane->fetched, size);
        lane->fetched += size;
    }
    if (lane->fetched == lane->captured.size) {
        tw_drop_captures(lane);
    }
    return tw_outbox_reply_if_awaited(&lane->outbox, error);
}

void tw_drop_captures(tw_lane *lane) {
    tw_bytes_free(&lane->captured);
    lane->fetched = 0;
}
