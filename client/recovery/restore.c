#include "client/recovery/restore.h"

#include <assert.h>
#include <string.h>

#include "core/memory.h"

#define MOST_RETAINED 16384 // This many handles fit in an envelope.
#define WATCH_INTERVAL (100 * TW_MILLISECOND)

struct tw_restore {
    tw_restore_sources sources;
    tw_restore_report report;
    int64_t next_watch;
    tw_list *unanswered;
    tw_answer answer; // An I/O thread may still write this after the wait for it has been given up.

    // What the replay has had delivered to each device since all were last waited for, and the largest of these.
    uint64_t delivery_costs[TW_MAX_REMOTE_DEVICES];
    uint64_t highest_delivery_cost;

    // Of the buffers that each device can keep, those with a lower handle than this have been retained.
    uint32_t retained_below[TW_MAX_REMOTE_DEVICES];
    const tw_manifest *manifests[TW_MAX_REMOTE_DEVICES];
    uint32_t handles[MOST_RETAINED];
};

tw_restore *tw_restore_new(const tw_restore_sources *sources) {
    tw_restore *self = tw_new(tw_restore);
    if (self) {
        self->sources = *sources;
    }
    return self;
}

static void forget_delivery_costs(tw_restore *self) {
    memset(self->delivery_costs, 0, sizeof self->delivery_costs);
    self->highest_delivery_cost = 0;
}

void tw_restore_begin(tw_restore *self) {
    self->report = (tw_restore_report){0};
    forget_delivery_costs(self);
    self->next_watch = self->sources.runtime->now() + WATCH_INTERVAL;
}

const tw_restore_report *tw_restore_last_report(const tw_restore *self) {
    return &self->report;
}

static uint32_t device_count(const tw_restore *self) {
    return tw_device_table_count(self->sources.devices);
}

// ---- Sending. These return false if the device's session has been halted or has failed, or the watch says so.

static bool await(tw_restore *self, uint32_t device, tw_fence fence) {
    tw_queue *queue = tw_device_table_queue(self->sources.devices, device);
    if (!tw_queue_has_reached(queue, fence)) {
        tw_device_table_flush(self->sources.devices);
    }
    tw_wait_result result;
    do {
        if (self->sources.runtime->now() >= self->next_watch) {
            if (!self->sources.keep_watch(self->sources.context)) {
                return false;
            }
            self->next_watch = self->sources.runtime->now() + WATCH_INTERVAL;
        }
        result = tw_queue_wait_unless_halted(queue, fence, self->next_watch);
    } while (result == TW_WAIT_TIMED_OUT);
    return result == TW_WAIT_REACHED;
}

static bool push(tw_restore *self, uint32_t device, tw_request *request) {
    return await(self, device, tw_device_table_push(self->sources.devices, device, request).room);
}

static bool push_command(tw_restore *self, uint32_t device, const Tw__Command *command) {
    return push(self, device, tw_request_new(TW_REQUEST_COMMAND, command, NULL, 0));
}

static bool ask(tw_restore *self, uint32_t device, tw_request *question) {
    self->answer = (tw_answer){0};
    if (question) {
        question->answer = &self->answer;
    }
    return push(self, device, question) && await(self, device, (tw_fence){TW_FENCE_ANSWER, 0, &self->answer});
}

static bool allocate(tw_restore *self, uint32_t device, tw_request *question) {
    if (!ask(self, device, question)) {
        return false;
    }
    self->report.refuser = self->answer.refusal[0] ? tw_device_table_row(self->sources.devices, device).session : NULL;
    return !self->report.refuser || tw_fail(&self->report.error, TW_EXHAUSTED, "%s", self->answer.refusal);
}

static bool await_all_devices(tw_restore *self) {
    const Tw__Command any_question = TW_COMMAND(MEMORY, memory, &(Tw__Nothing)TW__NOTHING__INIT);
    bool going = true;
    for (uint32_t device = 0; going && device < device_count(self); device++) {
        going = tw_session_is_dormant(tw_device_table_row(self->sources.devices, device).session) ||
                ask(self, device, tw_request_new(TW_REQUEST_QUESTION, &any_question, NULL, 0));
    }
    return going;
}

// ---- The checkpoint

static const tw_device_state *checkpoint_of(const tw_restore *self, uint32_t device) {
    return tw_checkpoints_last(self->sources.checkpoints, device);
}

// Whether the checkpoint has this buffer, and nothing since can have touched it, however far the device got. A compute
// buffer never counts, because its dirty map leaves out what no later command can see.
static bool is_untouched(const tw_restore *self, uint32_t device, uint32_t handle) {
    const tw_shadow_buffer *buffer = tw_device_state_buffer(checkpoint_of(self, device), handle);
    if (!buffer || buffer != tw_device_state_buffer(tw_shadow_state(self->sources.shadow, device), handle)) {
        return false;
    }
    const tw_buffer_facts facts = tw_shadow_buffer_facts(buffer);
    return facts.usage != TW_USAGE_COMPUTE && tw_shadow_buffer_is_saved(buffer) &&
           facts.upload_count == tw_device_state_upload_count(checkpoint_of(self, device), handle);
}

static bool can_keep(const tw_restore *self, uint32_t device, uint32_t handle) {
    return is_untouched(self, device, handle) &&
           (!self->manifests[device] ||
            tw_manifest_has_uploads_of(self->manifests[device],
                                       tw_device_state_buffer(checkpoint_of(self, device), handle)));
}

typedef bool buffer_action(tw_restore *self, uint32_t device, const tw_shadow_buffer *buffer);

// Acts on the checkpoint's buffers.
static bool for_each_buffer(tw_restore *self, uint32_t device, bool skips_retained, buffer_action *act) {
    const tw_device_state *checkpoint = checkpoint_of(self, device);
    bool going = true;
    for (uint32_t handle = 0; going && handle < tw_device_state_buffer_limit(checkpoint); handle++) {
        const tw_shadow_buffer *buffer = tw_device_state_buffer(checkpoint, handle);
        const bool is_retained = handle < self->retained_below[device] && can_keep(self, device, handle);
        going = !buffer || (is_retained && skips_retained) || act(self, device, buffer);
    }
    return going;
}

static bool retain(tw_restore *self, uint32_t device, bool has_buffers) {
    const uint32_t limit = has_buffers ? tw_device_state_buffer_limit(checkpoint_of(self, device)) : 0;
    Tw__Retain command = TW__RETAIN__INIT;
    command.buffers = self->handles;
    uint32_t handle = 0;
    for (; handle < limit && command.n_buffers < MOST_RETAINED; handle++) {
        if (can_keep(self, device, handle)) {
            self->handles[command.n_buffers++] = handle;
        }
    }
    self->retained_below[device] = handle;
    return push_command(self, device, &TW_COMMAND(RETAIN, retain, &command));
}

static bool restore_allocation(tw_restore *self, uint32_t device, const tw_shadow_buffer *buffer) {
    Tw__Allocate command = TW__ALLOCATE__INIT;
    command.buffer = tw_shadow_buffer_facts(buffer).handle;
    command.size = tw_shadow_buffer_facts(buffer).size;
    return allocate(self, device,
                    tw_request_new(TW_REQUEST_QUESTION, &TW_COMMAND(ALLOCATE, allocate, &command), NULL, 0));
}

bool tw_restore_buffers(tw_restore *self, const tw_session *session, tw_holdings holdings) {
    const uint32_t first = tw_device_table_first_of(self->sources.devices, session);
    bool going = true;
    for (uint32_t device = first; going && device < first + tw_session_device_count(session); device++) {
        self->manifests[device] = holdings.manifest;
        going = await(self, device, (tw_fence){TW_FENCE_ANNOUNCED, 1, NULL}) &&
                retain(self, device, tw_session_worker(session)->session_id == holdings.session_id) &&
                for_each_buffer(self, device, true, restore_allocation);
    }
    self->report.weight_bytes += holdings.manifest ? tw_manifest_upload_bytes(holdings.manifest) : 0;
    return going;
}

static bool restore_uploads(tw_restore *self, uint32_t device, const tw_shadow_buffer *buffer) {
    const tw_buffer_facts facts = tw_shadow_buffer_facts(buffer);
    Tw__Clear clear = TW__CLEAR__INIT;
    clear.buffer = facts.handle;
    clear.value = (uint32_t)facts.background;
    bool going = facts.background == TW_NOT_CLEARED || push_command(self, device, &TW_COMMAND(CLEAR, clear, &clear));
    for (size_t i = 0; going && i < tw_device_state_upload_count(checkpoint_of(self, device), facts.handle); i++) {
        self->report.weight_bytes += facts.uploads[i].end - facts.uploads[i].first;
        going = push(self, device, tw_request_new_upload(&facts.uploads[i]));
    }
    return going;
}

static bool restore_blocks(tw_restore *self, uint32_t device, const tw_shadow_buffer *buffer) {
    for (tw_range range = {0}; tw_shadow_buffer_next_saved(buffer, &range);) {
        const tw_upload upload = {.whole = tw_shadow_region(self->sources.shadow, device, buffer, range),
                                  .end = range.size};
        tw_request *request = tw_request_new_upload(&upload);
        if (request && !tw_shadow_buffer_load(buffer, range, request->bytes, &self->report.error)) {
            tw_request_release(request);
            return false;
        }
        if (!push(self, device, request)) {
            return false;
        }
        self->report.state_bytes += range.size;
    }
    return true;
}

static bool restore_programs(tw_restore *self, uint32_t device) {
    const tw_device_state *checkpoint = checkpoint_of(self, device);
    bool going = true;
    for (uint32_t number = 0; number < tw_device_state_program_limit(checkpoint); number++) {
        const tw_program_record *program = tw_device_state_program(checkpoint, number);
        Tw__Define define = TW__DEFINE__INIT;
        define.program = number;
        for (size_t sent = 0; going && program && sent < program->definition.size;) {
            going = push(self, device, tw_request_new_definition(&program->definition, &sent, &define));
        }
    }
    return going;
}

// ---- The journal

static bool ask_again_before(tw_restore *self, uint64_t serial) {
    for (tw_request *request; (request = tw_list_first(self->unanswered)) && request->label.serial < serial;) {
        if (request->kind == TW_REQUEST_READ) {
            request->read.repeated = request->read.size - request->read.left;
        }
        tw_list_pop(self->unanswered);
        if (!push(self, request->label.device, request)) {
            return false;
        }
    }
    return true;
}

// A replayed Receive or AllReduce goes as a plain command, because its queue counted its cost when it was first
// submitted.
static tw_request *request_for(const tw_entry *entry) {
    const size_t size = entry->command_size + entry->payload_size;
    const tw_request_kind kind = tw_takes_deliveries(entry->kind) ? TW_REQUEST_COMMAND : entry->kind;
    tw_request *request =
        kind == TW_REQUEST_UPLOAD ? tw_request_new_upload(&entry->upload) : tw_request_new(kind, NULL, NULL, size);
    if (request) {
        request->command_size = entry->command_size;
        request->payload_size = entry->payload_size;
        memcpy(request->bytes, entry->bytes, size);
    }
    return request;
}

static bool replay_entry(void *context, const tw_entry *entry) {
    tw_restore *self = context;
    self->report.runs += entry->kind == TW_REQUEST_RUN;
    self->report.weight_bytes += entry->upload.is_weights ? entry->upload.end - entry->upload.first : 0;
    self->delivery_costs[entry->device] += entry->delivery_cost;
    self->highest_delivery_cost = TW_MAX(self->highest_delivery_cost, self->delivery_costs[entry->device]);
    if (!ask_again_before(self, entry->serial)) {
        return false;
    }
    // No device can finish an all-reduce before all have been given their parts, so nothing may wait until then.
    if (entry->has_sequel) {
        tw_device_table_push(self->sources.devices, entry->device, request_for(entry));
        return true;
    }
    // The only questions in the journal are allocations.
    if (!(entry->kind == TW_REQUEST_QUESTION ? allocate : push)(self, entry->device, request_for(entry))) {
        return false;
    }
    // A worker holds only so many deliveries that have come early.
    if (self->highest_delivery_cost < TW_DELIVERY_BYTES / 2) {
        return true;
    }
    forget_delivery_costs(self);
    return await_all_devices(self);
}

bool tw_restore_contents(tw_restore *self, tw_list *unanswered) {
    bool going = true;
    // Uploads from files take no room in a queue. They go first, so that all workers load at once.
    for (uint32_t device = 0; going && device < device_count(self); device++) {
        going = for_each_buffer(self, device, true, restore_uploads);
    }
    for (uint32_t device = 0; going && device < device_count(self); device++) {
        // A standby has sent only the uploads, so the buffers that it filled still need their saved blocks.
        going =
            for_each_buffer(self, device, !self->manifests[device], restore_blocks) && restore_programs(self, device);
    }
    self->unanswered = unanswered;
    going = going && tw_journal_replay(self->sources.journal, replay_entry, self, &self->report.error) &&
            ask_again_before(self, UINT64_MAX) && await_all_devices(self);
    assert(!going || unanswered->count == 0);
    return going;
}
