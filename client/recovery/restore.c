#include "client/recovery/restore.h"

#include <assert.h>
#include <string.h>

#include "client/recovery/journal.h"
#include "client/recovery/mirror.h"
#include "proto/convert.h"
#include "proto/definition.h"

#define MOST_RETAINED 16384 // fits in an envelope

// A pump may still write an answer after the wait for it was given up.
static tw_answer answer;

// `request` may be NULL, for a link that has failed.
static bool push(tw_stream *stream, tw_request *request) {
    return request && tw_link_wait_unless_halted(stream->link, &stream->bytes_freed, tw_stream_push(stream, request));
}

static bool push_command(tw_stream *stream, const Tw__Command *command, const uint8_t *payload, size_t size) {
    tw_request *request = tw_request_new(stream, TW_REQUEST_COMMAND, command, size);
    if (request && size) {
        memcpy(request->bytes + request->command_size, payload, size);
    }
    return push(stream, request);
}

static bool ask(tw_stream *stream, tw_request *question) {
    answer = (tw_answer){0};
    if (question) {
        question->answer = &answer;
    }
    return push(stream, question) && tw_link_wait_unless_halted(stream->link, &answer.arrived, 1);
}

static bool allocate(tw_restoration *self, tw_stream *stream, tw_request *question) {
    if (!ask(stream, question)) {
        return false;
    }
    self->refuser = answer.refusal[0] ? stream->link : NULL;
    return !self->refuser || tw_fail(&self->error, TW_EXHAUSTED, "%s", answer.refusal);
}

static bool wait_for_all(void) {
    tw_link *link;
    for (uint32_t number = 1; (link = tw_link_by_number(number)); number++) {
        for (size_t device = 0; device < link->stream_count; device++) {
            const Tw__Command any_question = TW_COMMAND(MEMORY, memory, &(Tw__Nothing)TW__NOTHING__INIT);
            if (!ask(link->streams[device],
                     tw_request_new(link->streams[device], TW_REQUEST_QUESTION, &any_question, 0))) {
                return false;
            }
        }
    }
    return true;
}

// ---- The checkpoint

// Whether nothing since the checkpoint can have touched the buffer, however far the device got.
static bool is_untouched(const tw_mirror *mirror, const tw_known_buffer *buffer) {
    const tw_image *image = buffer->image;
    return image->usage != TW_USAGE_COMPUTE && image == tw_state_image(&mirror->now, image->handle) &&
           image->upload_count == buffer->upload_count && tw_image_is_saved(image);
}

static bool restore_device(tw_restoration *self, tw_stream *stream, bool has_buffers) {
    static uint32_t handles[MOST_RETAINED];
    tw_mirror *mirror = stream->mirror;
    const size_t capacity = mirror ? mirror->checkpoint.buffer_capacity : 0;
    Tw__Retain retain = TW__RETAIN__INIT;
    retain.buffers = handles;
    for (uint32_t handle = 0; handle < capacity; handle++) {
        tw_known_buffer *buffer = &mirror->checkpoint.buffers[handle];
        buffer->is_retained =
            buffer->image && has_buffers && retain.n_buffers < MOST_RETAINED && is_untouched(mirror, buffer);
        if (buffer->is_retained) {
            handles[retain.n_buffers++] = handle;
        }
    }
    bool going = push_command(stream, &TW_COMMAND(RETAIN, retain, &retain), NULL, 0);
    for (uint32_t handle = 0; going && handle < capacity; handle++) {
        const tw_known_buffer *buffer = &mirror->checkpoint.buffers[handle];
        if (buffer->image && !buffer->is_retained) {
            Tw__Allocate command = TW__ALLOCATE__INIT;
            command.buffer = handle;
            command.size = buffer->image->size;
            going = allocate(self, stream,
                             tw_request_new(stream, TW_REQUEST_QUESTION, &TW_COMMAND(ALLOCATE, allocate, &command), 0));
        }
    }
    return going;
}

bool tw_restore_buffers(tw_restoration *restoration, tw_link *link, bool has_buffers) {
    bool going = true;
    for (size_t device = 0; going && device < link->stream_count; device++) {
        going = restore_device(restoration, link->streams[device], has_buffers);
    }
    return going;
}

static bool restore_uploads(tw_restoration *self, const tw_mirror *mirror, const tw_known_buffer *buffer) {
    Tw__Clear clear = TW__CLEAR__INIT;
    clear.buffer = buffer->image->handle;
    clear.value = (uint32_t)buffer->image->background;
    bool going = buffer->image->background == TW_NOT_CLEARED ||
                 push_command(mirror->stream, &TW_COMMAND(CLEAR, clear, &clear), NULL, 0);
    for (size_t i = 0; going && i < buffer->upload_count; i++) {
        const tw_upload *upload = &buffer->image->uploads[i];
        self->weight_bytes += upload->end - upload->first;
        going = push(mirror->stream, tw_request_new_upload(mirror->stream, upload));
    }
    return going;
}

static bool restore_blocks(tw_restoration *self, const tw_mirror *mirror, const tw_known_buffer *buffer) {
    for (tw_run run = {0}; tw_image_next_saved(buffer->image, &run);) {
        const tw_upload upload = {.whole = tw_mirror_region(mirror, buffer->image, run), .end = run.size};
        tw_request *request = tw_request_new_upload(mirror->stream, &upload);
        if (request && !tw_image_load(buffer->image, run, request->bytes, &self->error)) {
            tw_request_release(request);
            return false;
        }
        if (!push(mirror->stream, request)) {
            return false;
        }
        self->state_bytes += run.size;
    }
    return true;
}

static bool restore_each(tw_restoration *self,
                         bool (*restore)(tw_restoration *, const tw_mirror *, const tw_known_buffer *)) {
    for (const tw_mirror *mirror = NULL; (mirror = tw_mirror_after(mirror));) {
        for (size_t handle = 0; handle < mirror->checkpoint.buffer_capacity; handle++) {
            const tw_known_buffer *buffer = &mirror->checkpoint.buffers[handle];
            if (buffer->image && !buffer->is_retained && !restore(self, mirror, buffer)) {
                return false;
            }
        }
    }
    return true;
}

static bool restore_programs(const tw_mirror *mirror) {
    for (uint32_t number = 0; number < mirror->checkpoint.program_capacity; number++) {
        const tw_known_program *program = mirror->checkpoint.programs[number];
        Tw__Define define = TW__DEFINE__INIT;
        define.program = number;
        for (size_t sent = 0; program && sent < program->definition.size;) {
            const uint8_t *part = tw_definition_next_part(&program->definition, &sent, &define);
            if (!push_command(mirror->stream, &TW_COMMAND(DEFINE, define, &define), part, define.payload_size)) {
                return false;
            }
        }
    }
    return true;
}

// ---- The journal

typedef struct {
    tw_restoration *restoration;
    uint64_t delivery_cost; // since all devices were last waited for
} replay;

static bool ask_again_before(tw_restoration *self, uint64_t serial) {
    for (tw_request *request; (request = tw_list_first(self->owed)) && request->serial < serial;) {
        if (request->kind == TW_REQUEST_READ) {
            request->read.repeated = request->read.size - request->read.left;
        }
        tw_list_pop(self->owed);
        if (!push(request->stream, request)) {
            return false;
        }
    }
    return true;
}

static bool replay_entry(void *context, const tw_entry *entry) {
    replay *self = context;
    tw_restoration *restoration = self->restoration;
    if (!ask_again_before(restoration, entry->serial)) {
        return false;
    }
    const bool allocates = entry->kind == TW_REQUEST_QUESTION;
    const size_t size = entry->command_size + entry->payload_size;
    tw_request *request =
        entry->kind == TW_REQUEST_UPLOAD
            ? tw_request_new_upload(entry->stream, &entry->upload)
            : tw_request_new(entry->stream, entry->kind == TW_REQUEST_RECEIVE ? TW_REQUEST_COMMAND : entry->kind, NULL,
                             size);
    if (request) {
        request->command_size = entry->command_size;
        request->payload_size = entry->payload_size;
        memcpy(request->bytes, entry->bytes, size);
    }
    restoration->runs += entry->kind == TW_REQUEST_RUN;
    restoration->weight_bytes += entry->upload.is_weights ? entry->upload.end - entry->upload.first : 0;
    if (!(allocates ? allocate(restoration, entry->stream, request) : push(entry->stream, request))) {
        return false;
    }
    // A worker holds only so many deliveries that have come early.
    self->delivery_cost += entry->delivery_cost;
    if (self->delivery_cost < TW_DELIVERY_BYTES / 2) {
        return true;
    }
    self->delivery_cost = 0;
    return wait_for_all();
}

bool tw_restore_contents(tw_restoration *restoration) {
    // Uploads from files take no room in a queue, so all workers load at once.
    bool going = restore_each(restoration, restore_uploads) && restore_each(restoration, restore_blocks);
    for (const tw_mirror *mirror = NULL; going && (mirror = tw_mirror_after(mirror));) {
        going = restore_programs(mirror);
    }
    going = going && tw_journal_replay(replay_entry, &(replay){restoration, 0}, &restoration->error) &&
            ask_again_before(restoration, UINT64_MAX) && wait_for_all();
    assert(!going || restoration->owed->count == 0);
    return going;
}
