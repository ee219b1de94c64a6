#include "client/devices/table.h"

#include <assert.h>

#include "core/memory.h"

// An entry is written before the count that covers it, so readers need no lock.
struct tw_device_table {
    tw_session *sessions[TW_MAX_WORKERS];
    uint32_t first_rows[TW_MAX_WORKERS];
    _Atomic uint32_t session_count;
    tw_device_place rows[TW_MAX_REMOTE_DEVICES];
    _Atomic uint32_t row_count;
};

tw_device_table *tw_device_table_new(void) {
    return tw_new(tw_device_table);
}

void tw_device_table_free(tw_device_table *self) {
    for (uint32_t i = 0; self && i < self->session_count; i++) {
        tw_session_free(self->sessions[i]);
    }
    free(self);
}

void tw_device_table_add(tw_device_table *self, tw_session *session) {
    assert(tw_session_number(session) == self->session_count + 1 && self->session_count < TW_MAX_WORKERS);
    self->sessions[self->session_count] = session;
    self->first_rows[self->session_count] = self->row_count;
    for (uint32_t index = 0; index < tw_session_device_count(session); index++) {
        self->rows[self->row_count] = (tw_device_place){session, index};
        self->row_count++;
    }
    self->session_count++;
}

uint32_t tw_device_table_first_of(const tw_device_table *self, const tw_session *session) {
    return self->first_rows[tw_session_number(session) - 1];
}

tw_session *tw_device_table_session(const tw_device_table *self, uint32_t number) {
    return number >= 1 && number <= self->session_count ? self->sessions[number - 1] : NULL;
}

uint32_t tw_device_table_count(const tw_device_table *self) {
    return self->row_count;
}

tw_device_place tw_device_table_row(const tw_device_table *self, uint32_t device) {
    assert(device < self->row_count);
    return self->rows[device];
}

tw_queue *tw_device_table_queue(const tw_device_table *self, uint32_t device) {
    const tw_device_place row = tw_device_table_row(self, device);
    return tw_session_queue(row.session, row.index);
}

const tw_remote_info *tw_device_table_info(const tw_device_table *self, uint32_t device) {
    const tw_device_place row = tw_device_table_row(self, device);
    return tw_session_device_info(row.session, row.index);
}

tw_queued tw_device_table_push(tw_device_table *self, uint32_t device, tw_request *request) {
    const tw_device_place row = tw_device_table_row(self, device);
    if (!request) {
        tw_session_fail_for_memory(row.session);
        return (tw_queued){.read_number = TW_LOST_READ, .room = {TW_FENCE_RETIRED, 0, NULL}};
    }
    const tw_queued queued = tw_session_push(row.session, row.index, request);
    if (queued.fills_message) {
        tw_device_table_flush(self);
    }
    return queued;
}

void tw_device_table_flush(tw_device_table *self) {
    TW_FOR_EACH_SESSION(self, session) {
        tw_session_flush(session);
    }
}
