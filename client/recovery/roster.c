#include "client/recovery/roster.h"

void tw_roster_note_entry(tw_roster *self, const tw_session *session, uint64_t serial) {
    tw_roster_enlist(self, session);
    self->last_recorded[tw_session_number(session)] = serial;
}

void tw_roster_enlist(tw_roster *self, const tw_session *session) {
    self->holds_state[tw_session_number(session)] = true;
}

void tw_roster_review(tw_roster *self, const tw_device_table *devices, const tw_session *session,
                      const tw_checkpoints *checkpoints, uint64_t cut_serial) {
    const uint32_t number = tw_session_number(session), first = tw_device_table_first_of(devices, session);
    bool holds = self->last_recorded[number] > cut_serial;
    for (uint32_t device = first; !holds && device < first + tw_session_device_count(session); device++) {
        holds = !tw_device_state_is_empty(tw_checkpoints_last(checkpoints, device));
    }
    self->holds_state[number] &= holds;
}

bool tw_roster_is_needed(const tw_roster *self, const tw_session *session) {
    bool needed = self->holds_state[tw_session_number(session)] || !tw_session_is_described(session);
    for (uint32_t index = 0; !needed && index < tw_session_device_count(session); index++) {
        needed = !tw_queue_is_empty(tw_session_queue(session, index));
    }
    return needed;
}

bool tw_roster_is_sitting_out(const tw_roster *self, tw_session *session) {
    return tw_session_is_stopped(session) && !self->holds_state[tw_session_number(session)] &&
           tw_session_check(session, &(tw_error){0});
}
