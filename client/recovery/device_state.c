#include "client/recovery/device_state.h"

typedef struct {
    tw_shadow_buffer *buffer;
    size_t upload_count;
} buffer_slot;

typedef struct {
    tw_program_record record;
    size_t holders;
} shared_program;

struct tw_device_state {
    buffer_slot *buffers;
    size_t buffer_capacity;
    shared_program **programs;
    size_t program_capacity;
};

void tw_program_record_free(tw_program_record *program) {
    tw_bytes_free(&program->definition);
    tw_effects_free(&program->effects);
}

tw_device_state *tw_device_state_new(void) {
    return tw_new(tw_device_state);
}

static bool make_room(tw_device_state *self, size_t buffers, size_t programs) {
    buffer_slot *more_buffers =
        tw_grow(self->buffers, &self->buffer_capacity, TW_MAX(buffers, 1), sizeof *more_buffers);
    self->buffers = more_buffers ? more_buffers : self->buffers;
    shared_program **more_programs =
        tw_grow(self->programs, &self->program_capacity, TW_MAX(programs, 1), sizeof(void *));
    self->programs = more_programs ? more_programs : self->programs;
    return more_buffers && more_programs;
}

tw_device_state *tw_device_state_copy(const tw_device_state *self) {
    tw_device_state *copy = tw_device_state_new();
    if (!copy || !make_room(copy, self->buffer_capacity, self->program_capacity)) {
        tw_device_state_free(copy);
        return NULL;
    }
    for (size_t handle = 0; handle < self->buffer_capacity; handle++) {
        tw_shadow_buffer *buffer = self->buffers[handle].buffer;
        if (buffer) {
            copy->buffers[handle] =
                (buffer_slot){tw_shadow_buffer_hold(buffer), tw_shadow_buffer_facts(buffer).upload_count};
        }
    }
    for (size_t number = 0; number < self->program_capacity; number++) {
        if ((copy->programs[number] = self->programs[number])) {
            copy->programs[number]->holders++;
        }
    }
    return copy;
}

void tw_device_state_free(tw_device_state *self) {
    if (!self) {
        return;
    }
    for (size_t handle = 0; handle < self->buffer_capacity; handle++) {
        tw_shadow_buffer_release(self->buffers[handle].buffer);
    }
    for (uint32_t number = 0; number < self->program_capacity; number++) {
        tw_device_state_remove_program(self, number);
    }
    free(self->buffers);
    free(self->programs);
    free(self);
}

uint32_t tw_device_state_buffer_limit(const tw_device_state *self) {
    return self ? (uint32_t)self->buffer_capacity : 0;
}

uint32_t tw_device_state_program_limit(const tw_device_state *self) {
    return self ? (uint32_t)self->program_capacity : 0;
}

tw_shadow_buffer *tw_device_state_buffer(const tw_device_state *self, uint64_t handle) {
    return handle < tw_device_state_buffer_limit(self) ? self->buffers[handle].buffer : NULL;
}

const tw_program_record *tw_device_state_program(const tw_device_state *self, uint32_t number) {
    return number < tw_device_state_program_limit(self) && self->programs[number] ? &self->programs[number]->record
                                                                                  : NULL;
}

bool tw_device_state_is_empty(const tw_device_state *self) {
    bool is_empty = true;
    for (uint32_t handle = 0; is_empty && handle < tw_device_state_buffer_limit(self); handle++) {
        is_empty = !self->buffers[handle].buffer;
    }
    for (uint32_t number = 0; is_empty && number < tw_device_state_program_limit(self); number++) {
        is_empty = !self->programs[number];
    }
    return is_empty;
}

size_t tw_device_state_upload_count(const tw_device_state *self, uint32_t handle) {
    return self->buffers[handle].upload_count;
}

bool tw_device_state_set_buffer(tw_device_state *self, tw_shadow_buffer *buffer) {
    const uint32_t handle = tw_shadow_buffer_facts(buffer).handle;
    if (!make_room(self, handle + 1, 0)) {
        tw_shadow_buffer_release(buffer);
        return false;
    }
    tw_shadow_buffer_release(self->buffers[handle].buffer);
    self->buffers[handle] = (buffer_slot){buffer, 0};
    return true;
}

bool tw_device_state_set_program(tw_device_state *self, uint32_t number, tw_program_record program) {
    shared_program *shared = make_room(self, 0, number + 1) ? tw_new(shared_program) : NULL;
    if (!shared) {
        tw_program_record_free(&program);
        return false;
    }
    *shared = (shared_program){program, 1};
    tw_device_state_remove_program(self, number);
    self->programs[number] = shared;
    return true;
}

void tw_device_state_remove_buffer(tw_device_state *self, uint32_t handle) {
    tw_shadow_buffer_release(self->buffers[handle].buffer);
    self->buffers[handle].buffer = NULL;
    for (uint32_t number = 0; number < self->program_capacity; number++) {
        if (self->programs[number] && tw_effects_use_buffer(&self->programs[number]->record.effects, handle)) {
            tw_device_state_remove_program(self, number);
        }
    }
}

void tw_device_state_remove_program(tw_device_state *self, uint32_t number) {
    shared_program *program = number < self->program_capacity ? self->programs[number] : NULL;
    if (!program) {
        return;
    }
    self->programs[number] = NULL;
    if (--program->holders == 0) {
        tw_program_record_free(&program->record);
        free(program);
    }
}
