#include <inttypes.h>

#include "core/text.h"
#include "worker/executor/chunks.h"
#include "worker/executor/commands.h"

static bool check_handle(const tw_lane *lane, uint32_t handle, tw_error *error) {
    return (handle <= TW_MAX_BUFFERS && lane->buffers[handle]) ||
           tw_fail(error, TW_INVALID, "unknown buffer %" PRIu32, handle);
}

static void refuse(tw_lane *lane, uint64_t size, const char *detail) {
    uint64_t free_bytes;
    uint64_t total_bytes;
    tw_budget_measure(&lane->budget, &free_bytes, &total_bytes);
    char refusal[192];
    tw_format(refusal, sizeof refusal, "cannot allocate %s on %s, which has %s free of %s%s%s", tw_size_text(size).text,
              lane->info->name, tw_size_text(free_bytes).text, tw_size_text(total_bytes).text, *detail ? ": " : "",
              detail);
    tw_outbox_answer(&lane->outbox, refusal);
}

static bool try_allocate(tw_lane *lane, const Tw__Allocate *allocate, tw_error *cause) {
    cause->message[0] = '\0';
    if (!tw_budget_take(&lane->budget, allocate->size)) {
        return false;
    }
    if (!lane->engine->allocate(lane->device, allocate->size, &lane->buffers[allocate->buffer], cause)) {
        tw_budget_return(&lane->budget, allocate->size);
        return false;
    }
    lane->buffer_sizes[allocate->buffer] = allocate->size;
    return true;
}

bool tw_do_allocate(tw_lane *lane, const Tw__Allocate *allocate, tw_error *error) {
    const uint32_t handle = allocate->buffer;
    if (handle == TW_NO_BUFFER || handle > TW_MAX_BUFFERS) {
        return tw_fail(error, TW_EXHAUSTED, "buffer %" PRIu32 " is not within the limit of 1 to %d", handle,
                       TW_MAX_BUFFERS);
    }
    if (lane->buffers[handle] || allocate->size == 0) {
        return tw_fail(error, TW_INVALID, "buffer %" PRIu32 " is taken, or has no size", handle);
    }
    tw_error cause;
    while (!try_allocate(lane, allocate, &cause)) {
        if (!tw_budget_reclaim(&lane->budget, allocate->size, lane->channel)) {
            refuse(lane, allocate->size, cause.message);
            return true;
        }
    }
    tw_outbox_answer(&lane->outbox, NULL);
    return true;
}

static void drop_buffer(tw_lane *lane, uint32_t handle) {
    tw_drop_partial_writes(lane, handle);
    lane->engine->release(lane->device, lane->buffers[handle]);
    tw_budget_return(&lane->budget, lane->buffer_sizes[handle]);
    lane->buffers[handle] = NULL;
    lane->buffer_sizes[handle] = 0;
}

bool tw_do_release(tw_lane *lane, const Tw__Release *release, tw_error *error) {
    if (!check_handle(lane, release->buffer, error)) {
        return false;
    }
    tw_drop_programs(lane, release->buffer);
    drop_buffer(lane, release->buffer);
    return true;
}

bool tw_do_retain(tw_lane *lane, const Tw__Retain *retain, tw_error *error) {
    bool kept[TW_MAX_BUFFERS + 1] = {0};
    for (size_t i = 0; i < retain->n_buffers; i++) {
        if (!check_handle(lane, retain->buffers[i], error)) {
            return false;
        }
        kept[retain->buffers[i]] = true;
    }
    for (uint32_t handle = 1; handle <= TW_MAX_BUFFERS; handle++) {
        if (lane->buffers[handle] && !kept[handle]) {
            tw_drop_programs(lane, handle);
            drop_buffer(lane, handle);
        }
    }
    return true;
}

bool tw_do_clear(tw_lane *lane, const Tw__Clear *clear, tw_error *error) {
    if (!check_handle(lane, clear->buffer, error)) {
        return false;
    }
    lane->engine->clear(lane->device, lane->buffers[clear->buffer], (uint8_t)clear->value);
    return true;
}

void tw_do_memory(tw_lane *lane) {
    Tw__Answer *answer = tw_outbox_answer(&lane->outbox, NULL);
    tw_budget_measure(&lane->budget, &answer->free_bytes, &answer->total_bytes);
}

void tw_drop_buffers(tw_lane *lane) {
    for (uint32_t handle = 1; handle <= TW_MAX_BUFFERS; handle++) {
        if (lane->buffers[handle]) {
            drop_buffer(lane, handle);
        }
    }
}
