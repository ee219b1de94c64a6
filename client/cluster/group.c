#include "client/cluster/group.h"

#include <float.h>
#include <string.h>

#include "client/cluster/commands.h"
#include "client/cluster/schedule.h"
#include "core/log.h"
#include "core/text.h"
#include "proto/convert.h"

// The most that one command has delivered to a device. A replay lets half of TW_DELIVERY_BYTES gather before it.
#define INCOMING_BYTES (3 * TW_DELIVERY_BYTES / 8)

// Above this size, all-to-all would flood the links, however long a trip takes.
#define LARGEST_ALL_TO_ALL TW_CHUNK_BYTES

// The rehearsals that time the links. They take turns, since the bypasses may still be opening at first, and the
// quickest of each counts. The large one is as a few tokens would be, and so fits in a bypass.
#define SMALL_BYTES 128
#define LARGE_BYTES (64 * TW_KIB)
static_assert(LARGE_BYTES <= TW_BYPASS_BYTES, "The large rehearsal must fit in a bypass.");
#define MORE_REPEATS 2
#define FEWEST_TURNS 3
#define LEAST_TIME (100 * TW_MILLISECOND)
#define MOST_TURNS 64

struct tw_group {
    tw_cluster_device *devices[TW_ALL_REDUCE_DEVICES];
    tw_sum_shape shape;
    tw_cluster_device *leaders[TW_ALL_REDUCE_DEVICES];
    size_t worker_count;
    uint64_t piece_bytes;        // A larger all-reduce is cut into several.
    uint64_t largest_all_to_all; // in bytes

    // Working space.
    tw_device_schedule schedules[TW_ALL_REDUCE_DEVICES];
    uint64_t first_slots[TW_ALL_REDUCE_DEVICES];
    Tw__Step *step_list[TW_SCHEDULE_STEPS];
    struct {
        Tw__Step message;
        Tw__Target targets[TW_ALL_REDUCE_DEVICES];
        Tw__Target *target_list[TW_ALL_REDUCE_DEVICES];
        uint64_t terms[TW_ALL_REDUCE_DEVICES];
    } steps[TW_SCHEDULE_STEPS];
};

bool tw_can_join_group(const tw_cluster_device *device) {
    const tw_remote_info *info = tw_cluster_info(device);
    return info->all_reduces && tw_demands_allow_all_reduce(info->demands);
}

// ---- Submitting

static Tw__Target describe_target(const tw_group *self, size_t sender, tw_slot to) {
    Tw__Target target = TW__TARGET__INIT;
    target.route = self->shape.workers[to.device] == self->shape.workers[sender] ? 0 : self->shape.workers[to.device];
    target.relayed = tw_cluster_is_relayed(self->devices[sender], self->devices[to.device]);
    target.device = tw_cluster_index(self->devices[to.device]);
    target.slot = self->first_slots[to.device] + to.slot;
    return target;
}

static Tw__Step *describe_step(tw_group *self, size_t device, size_t index, Tw__Encoding encoding) {
    const tw_step *step = &self->schedules[device].steps[index];
    Tw__Step *message = &self->steps[index].message;
    tw__step__init(message);
    message->start = step->start;
    message->size = step->size;
    message->targets = self->steps[index].target_list;
    message->terms = self->steps[index].terms;
    for (const tw_slot *slot = step->slots; slot < step->slots + step->count; slot++) {
        if (step->sends) {
            Tw__Target *target = &self->steps[index].targets[message->n_targets];
            *target = describe_target(self, device, *slot);
            message->targets[message->n_targets++] = target;
            message->encoding = target->route ? encoding : TW__ENCODING__ENCODING_RAW;
        } else {
            message->terms[message->n_terms++] =
                slot->slot == TW_OWN_VALUES ? 0 : 1 + self->first_slots[device] + slot->slot;
        }
    }
    return message;
}

static uint64_t delivery_cost_of(const tw_device_schedule *schedule) {
    return schedule->incoming_bytes + schedule->slot_count * tw_cost(TW_DELIVERY_ENVELOPE_BYTES, 0);
}

static tw_request *new_request(tw_group *self, size_t device, const tw_region *region) {
    const Tw__Encoding encoding =
        region ? tw_cluster_settings(self->devices[device])->activations : TW__ENCODING__ENCODING_RAW;
    tw_region_message storage;
    Tw__AllReduce command = TW__ALL_REDUCE__INIT;
    command.region = region ? tw_region_to_message(&storage, region) : NULL;
    command.size = self->shape.size;
    for (command.steps = self->step_list; command.n_steps < self->schedules[device].step_count; command.n_steps++) {
        command.steps[command.n_steps] = describe_step(self, device, command.n_steps, encoding);
    }
    tw_request *request = tw_request_new(TW_REQUEST_ALL_REDUCE, &TW_COMMAND(ALL_REDUCE, all_reduce, &command), NULL, 0);
    if (request) {
        request->delivery_cost = delivery_cost_of(&self->schedules[device]);
    }
    return request;
}

// Sums `size` bytes from `skip` on. Without regions, it is a rehearsal.
static bool submit(tw_group *self, const tw_region *regions, uint64_t skip, uint64_t size, tw_error *error) {
    const size_t count = self->shape.count;
    self->shape.size = (uint32_t)size;
    self->shape.scatters = size > self->largest_all_to_all;
    tw_schedule_all_reduce(self->schedules, &self->shape);
    for (size_t i = 0; i < count; i++) {
        tw_fence room;
        self->first_slots[i] =
            tw_queue_book_deliveries(tw_cluster_queue(self->devices[i]), self->schedules[i].slot_count,
                                     delivery_cost_of(&self->schedules[i]), &room);
        if (!tw_cluster_wait(self->devices[i], room, error)) {
            return false;
        }
    }
    tw_request *requests[TW_ALL_REDUCE_DEVICES];
    for (size_t i = 0; i < count; i++) {
        requests[i] =
            new_request(self, i, regions ? &(tw_region){regions[i].tensor, regions[i].start + skip, size} : NULL);
    }
    tw_cluster_submit_together(self->devices, requests, count);
    return true;
}

void tw_group_all_reduce(tw_group *self, const tw_region *regions, const bool *is_empty) {
    memcpy(self->shape.is_empty, is_empty, self->shape.count * sizeof *is_empty);
    tw_error error;
    bool going = true;
    for (uint64_t done = 0; going && done < regions->size; done += self->piece_bytes) {
        going = submit(self, regions, done, TW_MIN(regions->size - done, self->piece_bytes), &error);
    }
    // The values are stale, so nothing may be computed from them.
    for (size_t i = 0; !going && i < self->shape.count; i++) {
        tw_session_share_failure(tw_cluster_session(self->devices[i]), &error);
    }
}

// ---- Choosing the way

// The first device finishes an all-to-all only after it has heard from every worker, so it is the one to ask.
static bool rehearse(tw_group *self, uint64_t size, int repeats, double *quickest, tw_error *error) {
    const Tw__Command any_question = TW_COMMAND(MEMORY, memory, &(Tw__Nothing)TW__NOTHING__INIT);
    const tw_runtime *runtime = tw_cluster_runtime(self->devices[0]);
    const int64_t start = runtime->now();
    bool going = true;
    for (int i = 0; going && i < repeats; i++) {
        going = submit(self, NULL, 0, size, error);
    }
    going = going && tw_cluster_ask(self->devices[0], &any_question, &(tw_answer){0}, error);
    const double seconds = (double)(runtime->now() - start) / (double)TW_SECOND;
    *quickest = TW_MIN(*quickest, seconds);
    return going;
}

// With W workers, all-to-all takes `trip + size * pace`, and scattering takes `2 * trip + size * pace * 2 / W`.
// Differences between the rehearsals leave out the way to the client and back.
static bool time_links(tw_group *self, tw_error *error) {
    double once = DBL_MAX, often = DBL_MAX, large = DBL_MAX;
    const tw_runtime *runtime = tw_cluster_runtime(self->devices[0]);
    const int64_t end = runtime->now() + LEAST_TIME;
    for (int turn = 0; turn < FEWEST_TURNS || (turn < MOST_TURNS && runtime->now() < end); turn++) {
        if (!rehearse(self, SMALL_BYTES, 1 + MORE_REPEATS, &often, error) ||
            !rehearse(self, LARGE_BYTES, 1, &large, error) || !rehearse(self, SMALL_BYTES, 1, &once, error)) {
            return false;
        }
    }
    const double trip = TW_MAX(often - once, 0) / MORE_REPEATS, pace = TW_MAX(large - once, 0) / LARGE_BYTES;
    const double saving = pace * (1 - 2 / (double)self->worker_count);
    self->largest_all_to_all = trip < saving * LARGEST_ALL_TO_ALL ? (uint64_t)(trip / saving) : LARGEST_ALL_TO_ALL;
    tw_log(TW_LOG_INFO,
           "an all-reduce among %zu workers takes %.2f ms, and %.2f ms more for each MiB; it scatters above %s",
           self->worker_count, 1000 * trip, 1000 * pace * TW_MIB, tw_size_text(self->largest_all_to_all).text);
    return true;
}

// ---- Starting

static bool open_routes(const tw_group *self, tw_error *error) {
    const size_t count = self->worker_count;
    for (size_t pair = 0; pair < count * count; pair++) {
        tw_cluster_request_route(self->leaders[pair / count], self->leaders[pair % count]);
    }
    bool going = true;
    for (size_t pair = 0; going && pair < count * count; pair++) {
        going = tw_cluster_open_route(self->leaders[pair / count], self->leaders[pair % count], error);
    }
    return going;
}

// A leader receives a part from each other device of its worker, and up to twice the size from the network.
static void find_leaders(tw_group *self) {
    size_t most_devices = 0;
    for (size_t i = 0; i < self->shape.count; i++) {
        size_t so_far = 0;
        for (size_t j = 0; j <= i; j++) {
            so_far += self->shape.workers[j] == self->shape.workers[i];
        }
        if (so_far == 1) {
            self->leaders[self->worker_count++] = self->devices[i];
        }
        most_devices = TW_MAX(most_devices, so_far);
    }
    self->piece_bytes = INCOMING_BYTES / (most_devices + 1) / TW_CHUNK_BYTES * TW_CHUNK_BYTES;
}

bool tw_group_new(tw_group **group, tw_cluster_device *const *devices, size_t count, tw_error *error) {
    tw_group *self = tw_new(tw_group);
    if (!self) {
        return tw_fail_memory(error);
    }
    for (; self->shape.count < count; self->shape.count++) {
        tw_cluster_device *device = self->devices[self->shape.count] = devices[self->shape.count];
        self->shape.workers[self->shape.count] = tw_session_number(tw_cluster_session(device));
        tw_demands_add_all_reduce(tw_cluster_info(device)->demands);
    }
    find_leaders(self);
    // Between two workers, scattering would send just as many bytes.
    self->largest_all_to_all = UINT64_MAX;
    if (!open_routes(self, error) || (self->worker_count > 2 && !time_links(self, error))) {
        free(self);
        return false;
    }
    *group = self;
    return true;
}
