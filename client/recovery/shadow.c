#include "client/recovery/shadow.h"

#include "client/recovery/indices.h"
#include "proto/convert.h"
#include "proto/definition.h"

typedef struct {
    const tw_remote_info *info;
    const char *worker;
    tw_op ops[TW_MAX_OPS]; // which known op each one of the device's vocabulary is
    tw_device_state *state;
    tw_device_memory memory;
    tw_indices indices;
    tw_bytes definition; // the parts so far
} shadow_device;

struct tw_shadow {
    const tw_device_table *table;
    const tw_disk *disk;
    shadow_device *devices[TW_MAX_REMOTE_DEVICES];
    int64_t unfinished; // things that take several entries, and have begun
    tw_arena arena;
    tw_coder coder;
};

tw_shadow *tw_shadow_new(const tw_device_table *devices, const tw_disk *disk) {
    tw_shadow *self = tw_new(tw_shadow);
    if (self) {
        self->table = devices;
        self->disk = disk;
    }
    return self;
}

void tw_shadow_clear(tw_shadow *self) {
    for (uint32_t number = 0; number < tw_device_table_count(self->table); number++) {
        shadow_device *device = self->devices[number];
        if (device) {
            tw_device_state_free(device->state);
            tw_indices_free(&device->indices);
            tw_bytes_free(&device->definition);
            free(device);
            self->devices[number] = NULL;
        }
    }
}

void tw_shadow_free(tw_shadow *self) {
    if (self) {
        tw_shadow_clear(self);
        tw_arena_free(&self->arena);
        tw_coder_free(&self->coder);
        free(self);
    }
}

const tw_device_state *tw_shadow_state(const tw_shadow *self, uint32_t device) {
    return self->devices[device] ? self->devices[device]->state : NULL;
}

tw_device_memory tw_shadow_memory(const tw_shadow *self, uint32_t device) {
    return self->devices[device] ? self->devices[device]->memory : (tw_device_memory){0};
}

void tw_shadow_needs(const tw_shadow *self, const tw_session *session, uint64_t needs[TW_MAX_DEVICES]) {
    for (uint32_t index = 0; index < tw_session_device_count(session); index++) {
        needs[index] = tw_shadow_memory(self, tw_device_table_first_of(self->table, session) + index).peak;
    }
}

bool tw_shadow_is_at_rest(const tw_shadow *self) {
    return self->unfinished == 0;
}

tw_region tw_shadow_region(const tw_shadow *self, uint32_t device, const tw_shadow_buffer *buffer, tw_range range) {
    const tw_buffer_facts facts = tw_shadow_buffer_facts(buffer);
    const tw_remote_info *info = tw_device_table_info(self->table, device);
    return (tw_region){tw_whole_buffer(info, facts.handle, facts.size, facts.usage), range.start, range.size};
}

// ---- Buffers

// A Clear starts a new shadow too. The last checkpoint keeps the old one, with the blocks that it saved.
static bool start_buffer(tw_shadow *self, shadow_device *device, uint32_t handle, uint64_t size, int background,
                         tw_error *error) {
    tw_shadow_buffer *buffer = tw_shadow_buffer_new(self->disk, handle, size, background);
    tw_indices_forget(&device->indices, (tw_extent){handle, 0, size, 0});
    return (buffer && tw_device_state_set_buffer(device->state, buffer)) || tw_fail_memory(error);
}

// The ranges count from the start of the extent.
static bool mark_dirty(shadow_device *device, tw_extent extent, const tw_range *ranges, size_t count, tw_error *error) {
    tw_shadow_buffer *buffer = tw_device_state_buffer(device->state, extent.buffer);
    if (!buffer) {
        return true; // The worker will refuse the command.
    }
    if (extent.usage == TW_USAGE_WEIGHTS && device->info->opaque_weights) {
        return tw_fail(error, TW_UNSUPPORTED, "worker %s has weights that are in no file, and in a form of its own",
                       device->worker);
    }
    tw_shadow_buffer_set_usage(buffer, extent.usage);
    for (size_t i = 0; i < count; i++) {
        if (!tw_shadow_buffer_mark_dirty(buffer, extent.start + ranges[i].start, ranges[i].size)) {
            return tw_fail_memory(error);
        }
    }
    return true;
}

static tw_extent extent_of(const tw_region *region) {
    return (tw_extent){region->tensor.buffer, region->tensor.offset + region->start, region->size,
                       region->tensor.usage};
}

static bool change_region(shadow_device *device, const Tw__Region *message, tw_error *error) {
    tw_region region;
    if (!tw_region_from_message(&region, message, error)) {
        return false;
    }
    tw_indices_forget(&device->indices, extent_of(&region));
    return mark_dirty(device, extent_of(&region), &(tw_range){0, region.size}, 1, error);
}

static bool apply_upload(tw_shadow *self, shadow_device *device, const tw_entry *entry, tw_error *error) {
    const tw_upload *upload = &entry->upload;
    self->unfinished += (upload->first == 0) - (upload->end == upload->whole.size);
    tw_extent extent = extent_of(&upload->whole);
    extent.start += upload->first;
    extent.size = upload->end - upload->first;
    tw_indices_forget(&device->indices, extent);
    if (!upload->source.file) {
        tw_indices_learn(&device->indices, &device->info->vocabulary, entry);
        return mark_dirty(device, extent, &(tw_range){0, extent.size}, 1, error);
    }
    tw_shadow_buffer *buffer = tw_device_state_buffer(device->state, extent.buffer);
    if (buffer) {
        tw_shadow_buffer_set_usage(buffer, extent.usage);
    }
    return !buffer || tw_shadow_buffer_add_upload(buffer, upload) || tw_fail_memory(error);
}

// ---- Programs

// A patch is turned into a whole definition, because its base may have been forgotten by the time that it is restored.
static bool add_program(tw_shadow *self, shadow_device *device, const Tw__Define *define, tw_error *error) {
    const tw_program_record *base = tw_device_state_program(device->state, define->base_program);
    tw_program_record program = {0};
    tw_graph base_graph = {0}, graph = {0};
    const bool is_known =
        (!base ||
         tw_definition_decode(&self->coder, &base_graph, NULL, base->definition.data, base->definition.size, error)) &&
        tw_definition_decode(&self->coder, &graph, base ? &base_graph : NULL, device->definition.data,
                             device->definition.size, error) &&
        tw_definition_encode(&self->coder, &program.definition, &graph, NULL, error) &&
        (tw_effects_find(&program.effects, &graph, &device->info->vocabulary, device->ops) || tw_fail_memory(error));
    tw_graph_free(&base_graph);
    tw_graph_free(&graph);
    tw_bytes_free(&device->definition);
    if (!is_known) {
        tw_program_record_free(&program);
        return false;
    }
    return tw_device_state_set_program(device->state, define->program, program) || tw_fail_memory(error);
}

static bool apply_define(tw_shadow *self, shadow_device *device, const Tw__Define *define, const uint8_t *part,
                         tw_error *error) {
    self->unfinished += (device->definition.size == 0) - !define->more;
    return (tw_bytes_append(&device->definition, part, define->payload_size) || tw_fail_memory(error)) &&
           (define->more || add_program(self, device, define, error));
}

static bool apply_run(shadow_device *device, const tw_program_record *program, tw_error *error) {
    const tw_effect *effects = program->effects.all;
    tw_bytes ranges = {0};
    bool going = true;
    for (size_t i = 0; going && i < program->effects.count; i++) {
        going =
            ((i && tw_effects_are_alike(&effects[i - 1], &effects[i])) ||
             tw_indices_resolve(&device->indices, &effects[i], &ranges) || tw_fail_memory(error)) &&
            mark_dirty(device, effects[i].target, (const tw_range *)ranges.data, ranges.size / sizeof(tw_range), error);
    }
    for (size_t i = 0; i < program->effects.count; i++) {
        tw_indices_forget(&device->indices, effects[i].target);
    }
    tw_bytes_free(&ranges);
    return going;
}

// ---- Entries

static bool apply_command(tw_shadow *self, shadow_device *device, const Tw__Command *command, const tw_entry *entry,
                          tw_error *error) {
    tw_shadow_buffer *buffer;
    const tw_program_record *program;
    switch (command->body_case) {
    case TW__COMMAND__BODY_ALLOCATE:
        device->memory.held += command->allocate->size;
        device->memory.peak = TW_MAX(device->memory.peak, device->memory.held);
        return start_buffer(self, device, command->allocate->buffer, command->allocate->size, TW_NOT_CLEARED, error);
    case TW__COMMAND__BODY_CLEAR:
        buffer = tw_device_state_buffer(device->state, command->clear->buffer);
        return !buffer || start_buffer(self, device, command->clear->buffer, tw_shadow_buffer_facts(buffer).size,
                                       (uint8_t)command->clear->value, error);
    case TW__COMMAND__BODY_RELEASE:
        buffer = tw_device_state_buffer(device->state, command->release->buffer);
        if (buffer && entry->kind == TW_REQUEST_RESET) {
            tw_shadow_buffer_forget_dirty(buffer);
        } else if (buffer) {
            device->memory.held -= tw_shadow_buffer_facts(buffer).size;
            tw_device_state_remove_buffer(device->state, command->release->buffer);
        }
        return true;
    case TW__COMMAND__BODY_FILL:
        return change_region(device, command->fill->region, error);
    case TW__COMMAND__BODY_COPY:
        return change_region(device, command->copy->target, error);
    case TW__COMMAND__BODY_SEND:
        self->unfinished++;
        return true;
    case TW__COMMAND__BODY_RECEIVE:
        self->unfinished--;
        return change_region(device, command->receive->region, error);
    case TW__COMMAND__BODY_ALL_REDUCE:
        return !command->all_reduce->region || change_region(device, command->all_reduce->region, error);
    case TW__COMMAND__BODY_DEFINE:
        return apply_define(self, device, command->define, entry->bytes + entry->command_size, error);
    case TW__COMMAND__BODY_RUN:
        program = tw_device_state_program(device->state, command->run->program);
        return !program || apply_run(device, program, error);
    case TW__COMMAND__BODY_FORGET:
        tw_device_state_remove_program(device->state, command->forget->program);
        return true;
    default:
        return tw_fail(error, TW_UNSUPPORTED, "what command %d does to a device is not known", (int)command->body_case);
    }
}

static shadow_device *add_device(tw_shadow *self, uint32_t number) {
    shadow_device *device = tw_new(shadow_device);
    if (!device || !(device->state = tw_device_state_new())) {
        free(device);
        return NULL;
    }
    device->info = tw_device_table_info(self->table, number);
    device->worker = tw_session_address(tw_device_table_row(self->table, number).session)->text;
    for (uint32_t op = 0; op < device->info->vocabulary.op_count; op++) {
        device->ops[op] = tw_find_known_op(device->info->vocabulary.ops[op].name);
    }
    return self->devices[number] = device;
}

bool tw_shadow_apply(tw_shadow *self, const tw_entry *entry, tw_error *error) {
    shadow_device *device =
        self->devices[entry->device] ? self->devices[entry->device] : add_device(self, entry->device);
    if (!device) {
        return tw_fail_memory(error);
    }
    if (entry->kind == TW_REQUEST_UPLOAD) {
        return apply_upload(self, device, entry, error);
    }
    tw_arena_reset(&self->arena);
    const Tw__Commands *list =
        tw_arena_decode(&self->arena, &tw__commands__descriptor, entry->bytes, entry->command_size, error);
    return list && apply_command(self, device, list->commands[0], entry, error);
}
