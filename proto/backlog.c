#include "proto/backlog.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "core/memory.h"

typedef struct {
    tw_item item;
    tw_frames frames;
} entry;

static uint64_t cost_of(tw_frames *frames) {
    return tw_cost(zmq_msg_size(&frames->envelope), zmq_msg_size(&frames->payload));
}

// Returns its frames, to be filled.
static tw_frames *append(tw_backlog *backlog, size_t envelope_size, size_t payload_size) {
    entry *added = tw_alloc(sizeof *added);
    if (!added) {
        return NULL;
    }
    if (!tw_frames_allocate(&added->frames, envelope_size, payload_size)) {
        tw_frames_close(&added->frames);
        free(added);
        return NULL;
    }
    tw_list_push(&backlog->entries, &added->item);
    backlog->unsent = backlog->unsent_count++ ? backlog->unsent : &added->item;
    backlog->cost += cost_of(&added->frames);
    return &added->frames;
}

bool tw_backlog_add(tw_backlog *backlog, const void *envelope, size_t envelope_size, const void *payload,
                    size_t payload_size, tw_error *error) {
    tw_frames *frames = append(backlog, envelope_size, payload_size);
    if (frames) {
        memcpy(zmq_msg_data(&frames->envelope), envelope, envelope_size);
        memcpy(zmq_msg_data(&frames->payload), payload, payload_size);
    }
    return frames || tw_fail_memory(error);
}

bool tw_backlog_add_envelope(tw_backlog *backlog, const Tw__Envelope *envelope, tw_error *error) {
    tw_frames *frames = append(backlog, tw__envelope__get_packed_size(envelope), 0);
    if (frames) {
        tw__envelope__pack(envelope, zmq_msg_data(&frames->envelope));
    }
    return frames || tw_fail_memory(error);
}

static void forget_first(tw_backlog *backlog) {
    entry *first = tw_list_pop(&backlog->entries);
    backlog->forgotten++;
    backlog->cost -= cost_of(&first->frames);
    tw_frames_close(&first->frames);
    free(first);
}

tw_frames *tw_backlog_next(const tw_backlog *backlog) {
    return backlog->unsent_count ? &((entry *)backlog->unsent)->frames : NULL;
}

void tw_backlog_mark_sent(tw_backlog *backlog) {
    assert(backlog->unsent_count);
    backlog->unsent = backlog->unsent->next;
    backlog->unsent_count--;
    if (!backlog->keeps) {
        forget_first(backlog);
    }
}

bool tw_backlog_acknowledge(tw_backlog *backlog, uint64_t received, tw_error *error) {
    const uint64_t sent = backlog->forgotten + backlog->entries.count - backlog->unsent_count;
    if (received < backlog->forgotten || received > sent) {
        return tw_fail(error, TW_INVALID,
                       "it claims to have %" PRIu64 " messages, of which it had %" PRIu64 " and was sent %" PRIu64,
                       received, backlog->forgotten, sent);
    }
    while (backlog->forgotten < received) {
        forget_first(backlog);
    }
    return true;
}

bool tw_backlog_resume(tw_backlog *backlog, uint64_t received, tw_error *error) {
    // An earlier connection may have got further than the last one.
    backlog->unsent_count = 0;
    const bool plausible = tw_backlog_acknowledge(backlog, received, error);
    backlog->unsent = backlog->entries.first;
    backlog->unsent_count = backlog->entries.count;
    return plausible;
}

void tw_backlog_clear(tw_backlog *backlog) {
    while (backlog->entries.count) {
        forget_first(backlog);
    }
    *backlog = (tw_backlog){.keeps = backlog->keeps};
}

bool tw_receipts_note(tw_receipts *receipts, const Tw__Envelope *envelope, tw_frames *frames) {
    switch (envelope->body_case) {
    case TW__ENVELOPE__BODY_READY:
    case TW__ENVELOPE__BODY_BATCH:
    case TW__ENVELOPE__BODY_REPLY:
    case TW__ENVELOPE__BODY_ROUTE:
    case TW__ENVELOPE__BODY_BYPASS:
    case TW__ENVELOPE__BODY_ROUTE_STATE:
    case TW__ENVELOPE__BODY_DELIVERY:
        receipts->count++;
        receipts->unacknowledged_cost += cost_of(frames);
        return receipts->unacknowledged_cost >= TW_BACKLOG_BYTES / 4;
    default:
        return false;
    }
}

Tw__Heartbeat tw_receipts_acknowledge(tw_receipts *receipts) {
    Tw__Heartbeat heartbeat = TW__HEARTBEAT__INIT;
    heartbeat.received = receipts->count;
    receipts->unacknowledged_cost = 0;
    return heartbeat;
}
