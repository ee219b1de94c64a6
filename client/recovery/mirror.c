#include "client/recovery/mirror.h"

#include "proto/convert.h"
#include "proto/definition.h"

static tw_list mirrors;
static int64_t unfinished; // see tw_mirrors_are_at_rest()
static tw_arena arena;
static tw_coder coder;

// ---- States

static void release_program(tw_known_program **place) {
    tw_known_program *program = *place;
    if (program && --program->holders == 0) {
        tw_bytes_free(&program->definition);
        tw_effects_free(&program->effects);
        free(program);
    }
    *place = NULL;
}

tw_image *tw_state_image(const tw_state *state, uint64_t handle) {
    return handle < state->buffer_capacity ? state->buffers[handle].image : NULL;
}

static tw_known_program *program_of(const tw_state *state, uint32_t number) {
    return number < state->program_capacity ? state->programs[number] : NULL;
}

static bool make_room(tw_state *state, size_t buffers, size_t programs) {
    tw_known_buffer *more_buffers =
        tw_grow(state->buffers, &state->buffer_capacity, TW_MAX(buffers, 1), sizeof *more_buffers);
    state->buffers = more_buffers ? more_buffers : state->buffers;
    tw_known_program **more_programs =
        tw_grow(state->programs, &state->program_capacity, TW_MAX(programs, 1), sizeof(void *));
    state->programs = more_programs ? more_programs : state->programs;
    return more_buffers && more_programs;
}

bool tw_state_copy(tw_state *copy, const tw_state *state) {
    if (!make_room(copy, state->buffer_capacity, state->program_capacity)) {
        return false;
    }
    for (size_t handle = 0; handle < state->buffer_capacity; handle++) {
        tw_image *image = state->buffers[handle].image;
        if (image) {
            image->holders++;
            copy->buffers[handle] = (tw_known_buffer){.image = image, .upload_count = image->upload_count};
        }
    }
    for (size_t number = 0; number < state->program_capacity; number++) {
        if ((copy->programs[number] = state->programs[number])) {
            copy->programs[number]->holders++;
        }
    }
    return true;
}

void tw_state_free(tw_state *state) {
    for (size_t handle = 0; handle < state->buffer_capacity; handle++) {
        tw_image_release(state->buffers[handle].image);
    }
    for (size_t number = 0; number < state->program_capacity; number++) {
        release_program(&state->programs[number]);
    }
    free(state->buffers);
    free(state->programs);
    *state = (tw_state){0};
}

// ---- Buffers

static bool start_image(tw_mirror *self, uint32_t handle, uint64_t size, int background, tw_error *error) {
    tw_image *image = make_room(&self->now, handle + 1, 0) ? tw_image_new(handle, size, background) : NULL;
    if (!image) {
        return tw_fail_memory(error);
    }
    tw_image_release(self->now.buffers[handle].image);
    self->now.buffers[handle].image = image;
    tw_indices_forget(&self->indices, (tw_extent){handle, 0, size, 0});
    return true;
}

static void release_buffer(tw_mirror *self, uint32_t handle) {
    tw_image_release(self->now.buffers[handle].image);
    self->now.buffers[handle].image = NULL;
    for (size_t number = 0; number < self->now.program_capacity; number++) {
        if (self->now.programs[number] && tw_effects_use_buffer(&self->now.programs[number]->effects, handle)) {
            release_program(&self->now.programs[number]);
        }
    }
}

// The runs count from the start of the extent.
static bool change_runs(tw_mirror *self, tw_extent extent, const tw_run *runs, size_t count, tw_error *error) {
    tw_image *image = tw_state_image(&self->now, extent.buffer);
    if (!image) {
        return true; // the worker will refuse it
    }
    if (extent.usage == TW_USAGE_WEIGHTS && self->stream->info.opaque_weights) {
        return tw_fail(error, TW_UNSUPPORTED, "worker %s has weights that are in no file, and in a form of its own",
                       self->stream->link->address.text);
    }
    image->usage = extent.usage;
    for (size_t i = 0; i < count; i++) {
        if (!tw_image_change(image, extent.start + runs[i].start, runs[i].size)) {
            return tw_fail_memory(error);
        }
    }
    return true;
}

static tw_extent extent_of(const tw_region *region) {
    return (tw_extent){region->tensor.buffer, region->tensor.offset + region->start, region->size,
                       region->tensor.usage};
}

static bool change_region(tw_mirror *self, const Tw__Region *message, tw_error *error) {
    tw_region region;
    if (!tw_region_from_message(&region, message, error)) {
        return false;
    }
    tw_indices_forget(&self->indices, extent_of(&region));
    return change_runs(self, extent_of(&region), &(tw_run){0, region.size}, 1, error);
}

static bool upload(tw_mirror *self, const tw_entry *entry, tw_error *error) {
    const tw_upload *upload = &entry->upload;
    unfinished += (upload->first == 0) - (upload->end == upload->whole.size);
    tw_extent extent = extent_of(&upload->whole);
    extent.start += upload->first;
    extent.size = upload->end - upload->first;
    tw_indices_forget(&self->indices, extent);
    if (!upload->source.file) {
        tw_indices_learn(&self->indices, entry);
        return change_runs(self, extent, &(tw_run){0, extent.size}, 1, error);
    }
    tw_image *image = tw_state_image(&self->now, extent.buffer);
    if (image) {
        image->usage = extent.usage;
    }
    return !image || tw_image_add_upload(image, upload) || tw_fail_memory(error);
}

// ---- Programs

static bool learn_program(tw_mirror *self, tw_known_program *program, const tw_known_program *base, tw_error *error) {
    tw_graph base_graph = {0}, graph = {0};
    const bool learned = (!base || tw_definition_decode(&coder, &base_graph, NULL, base->definition.data,
                                                        base->definition.size, error)) &&
                         tw_definition_decode(&coder, &graph, base ? &base_graph : NULL, self->definition.data,
                                              self->definition.size, error) &&
                         tw_definition_encode(&coder, &program->definition, &graph, NULL, error) &&
                         (tw_effects_find(&program->effects, &graph, &self->stream->info.vocabulary, self->ops) ||
                          tw_fail_memory(error));
    tw_graph_free(&base_graph);
    tw_graph_free(&graph);
    return learned;
}

static bool define(tw_mirror *self, const Tw__Define *define, const uint8_t *part, tw_error *error) {
    unfinished += (self->definition.size == 0) - !define->more;
    if (!tw_bytes_append(&self->definition, part, define->payload_size)) {
        return tw_fail_memory(error);
    }
    if (define->more) {
        return true;
    }
    tw_known_program *program = make_room(&self->now, 0, define->program + 1) ? tw_new(tw_known_program) : NULL;
    if (!program) {
        return tw_fail_memory(error);
    }
    program->holders = 1;
    release_program(&self->now.programs[define->program]);
    self->now.programs[define->program] = program;
    const bool learned = learn_program(self, program, program_of(&self->now, define->base_program), error);
    tw_bytes_free(&self->definition);
    return learned;
}

static bool run(tw_mirror *self, const tw_known_program *program, tw_error *error) {
    const tw_effect *effects = program->effects.all;
    tw_bytes runs = {0};
    bool going = true;
    for (size_t i = 0; going && i < program->effects.count; i++) {
        going = ((i && tw_effects_are_alike(&effects[i - 1], &effects[i])) ||
                 tw_indices_resolve(&self->indices, &effects[i], &runs) || tw_fail_memory(error)) &&
                change_runs(self, effects[i].target, (const tw_run *)runs.data, runs.size / sizeof(tw_run), error);
    }
    for (size_t i = 0; i < program->effects.count; i++) {
        tw_indices_forget(&self->indices, effects[i].target);
    }
    tw_bytes_free(&runs);
    return going;
}

// ---- Requests

static bool apply_command(tw_mirror *self, const Tw__Command *command, const tw_entry *entry, tw_error *error) {
    tw_image *image;
    switch (command->body_case) {
    case TW__COMMAND__BODY_ALLOCATE:
        return start_image(self, command->allocate->buffer, command->allocate->size, TW_NOT_CLEARED, error);
    case TW__COMMAND__BODY_CLEAR:
        image = tw_state_image(&self->now, command->clear->buffer);
        return !image || start_image(self, image->handle, image->size, (uint8_t)command->clear->value, error);
    case TW__COMMAND__BODY_RELEASE:
        image = tw_state_image(&self->now, command->release->buffer);
        if (image && entry->kind == TW_REQUEST_RESET) {
            tw_image_forget_changes(image);
        } else if (image) {
            release_buffer(self, image->handle);
        }
        return true;
    case TW__COMMAND__BODY_FILL:
        return change_region(self, command->fill->region, error);
    case TW__COMMAND__BODY_COPY:
        return change_region(self, command->copy->target, error);
    case TW__COMMAND__BODY_SEND:
        unfinished++;
        return true;
    case TW__COMMAND__BODY_RECEIVE:
        unfinished--;
        return change_region(self, command->receive->region, error);
    case TW__COMMAND__BODY_DEFINE:
        return define(self, command->define, entry->bytes + entry->command_size, error);
    case TW__COMMAND__BODY_RUN:
        return !program_of(&self->now, command->run->program) ||
               run(self, program_of(&self->now, command->run->program), error);
    case TW__COMMAND__BODY_FORGET:
        if (program_of(&self->now, command->forget->program)) {
            release_program(&self->now.programs[command->forget->program]);
        }
        return true;
    default:
        return tw_fail(error, TW_UNSUPPORTED, "what command %d does to a device is not known", (int)command->body_case);
    }
}

static bool add_mirror(tw_stream *stream) {
    tw_mirror *self = stream->mirror = tw_new(tw_mirror);
    if (self) {
        self->stream = stream;
        for (uint32_t op = 0; op < stream->info.vocabulary.op_count; op++) {
            self->ops[op] = tw_find_known_op(stream->info.vocabulary.ops[op].name);
        }
        tw_list_push(&mirrors, &self->item);
    }
    return self != NULL;
}

bool tw_mirror_apply(const tw_entry *entry, tw_error *error) {
    if (!entry->stream->mirror && !add_mirror(entry->stream)) {
        return tw_fail_memory(error);
    }
    if (entry->kind == TW_REQUEST_UPLOAD) {
        return upload(entry->stream->mirror, entry, error);
    }
    tw_arena_reset(&arena);
    const Tw__Commands *list =
        tw_arena_decode(&arena, &tw__commands__descriptor, entry->bytes, entry->command_size, error);
    return list && apply_command(entry->stream->mirror, list->commands[0], entry, error);
}

tw_mirror *tw_mirror_after(const tw_mirror *mirror) {
    return (tw_mirror *)(mirror ? mirror->item.next : mirrors.first);
}

bool tw_mirrors_are_at_rest(void) {
    return unfinished == 0;
}

void tw_mirrors_forget(void) {
    for (tw_mirror *self = NULL; (self = tw_mirror_after(self));) {
        tw_state_free(&self->now);
        tw_state_free(&self->checkpoint);
        tw_indices_free(&self->indices);
        tw_bytes_free(&self->definition);
    }
}

tw_region tw_mirror_region(const tw_mirror *mirror, const tw_image *image, tw_run run) {
    return (tw_region){tw_stream_whole_buffer(mirror->stream, image->handle, image->size, image->usage), run.start,
                       run.size};
}
