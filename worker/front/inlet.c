#include "worker/front/inlet.h"

#include <string.h>

#include "core/clock.h"
#include "core/memory.h"
#include "core/text.h"

typedef struct {
    tw_item item;
    tw_record record;
    uint8_t bytes[]; // as in the ring
} pending_record;

static void lay_out(uint8_t *bytes, const tw_record *record, const void *envelope, const void *payload) {
    memcpy(bytes, payload, record->payload_size);
    memcpy(bytes + record->payload_size, envelope, record->envelope_size);
}

bool tw_inlet_put(tw_inlet *inlet, const void *envelope, size_t envelope_size, const void *payload, size_t payload_size,
                  tw_error *error) {
    const tw_record record = {(uint32_t)payload_size, (uint32_t)envelope_size, .arrived = tw_now()};
    uint8_t *room = inlet->waiting.count ? NULL : tw_ring_reserve(inlet->ring, payload_size + envelope_size);
    if (room) {
        lay_out(room, &record, envelope, payload);
        tw_ring_commit(inlet->ring, &record);
        return true;
    }
    if (inlet->cost > inlet->limit) {
        return tw_fail(error, TW_EXHAUSTED, "it sent more than its window of %s", tw_size_text(inlet->limit).text);
    }
    pending_record *waiting = tw_alloc(sizeof *waiting + payload_size + envelope_size);
    if (!waiting) {
        return tw_fail_memory(error);
    }
    waiting->record = record;
    lay_out(waiting->bytes, &record, envelope, payload);
    tw_list_push(&inlet->waiting, &waiting->item);
    inlet->cost += tw_cost(envelope_size, payload_size);
    return true;
}

bool tw_inlet_advance(tw_inlet *inlet) {
    const size_t before = inlet->waiting.count;
    for (pending_record *next; (next = tw_list_first(&inlet->waiting));) {
        const size_t size = (size_t)next->record.payload_size + next->record.envelope_size;
        uint8_t *room = tw_ring_reserve(inlet->ring, size);
        if (!room) {
            break;
        }
        memcpy(room, next->bytes, size);
        tw_ring_commit(inlet->ring, &next->record);
        inlet->cost -= tw_cost(next->record.envelope_size, next->record.payload_size);
        free(tw_list_pop(&inlet->waiting));
    }
    return inlet->waiting.count != before;
}

void tw_inlet_clear(tw_inlet *inlet) {
    while (inlet->waiting.count) {
        free(tw_list_pop(&inlet->waiting));
    }
    inlet->cost = 0;
}
