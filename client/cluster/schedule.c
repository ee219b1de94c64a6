#include "client/cluster/schedule.h"

#include <assert.h>

// Slices hold whole blocks of the narrow encodings, which are also whole cache lines.
#define SLICE_UNIT 128

typedef struct {
    uint32_t start, size;
} range;

// Some of the devices, in order.
typedef struct {
    size_t count;
    uint32_t devices[TW_ALL_REDUCE_DEVICES];
} team;

typedef struct {
    tw_device_schedule *schedules;
    bool is_empty[TW_ALL_REDUCE_DEVICES]; // A leader stays empty only if all devices of its worker are.

    // [from][to] is the first slot of the latest range that the one has sent to the other.
    uint32_t slots[TW_ALL_REDUCE_DEVICES][TW_ALL_REDUCE_DEVICES];
} draft;

static team alone(uint32_t device) {
    return (team){1, {device}};
}

static tw_step *add_step(draft *self, uint32_t device, range part, bool sends) {
    tw_device_schedule *schedule = &self->schedules[device];
    assert(schedule->step_count < TW_SCHEDULE_STEPS);
    tw_step *step = &schedule->steps[schedule->step_count++];
    *step = (tw_step){.start = part.start, .size = part.size, .sends = sends};
    return step;
}

// Each sender begins with the device after itself, so that they do not all crowd one link at the same moment.
static void send_to_others(draft *self, uint32_t from, const team *to, range part) {
    size_t first = 0;
    while (first < to->count && to->devices[first] <= from) {
        first++;
    }
    tw_step *step = NULL;
    for (size_t i = 0; part.size && !self->is_empty[from] && i < to->count; i++) {
        const uint32_t device = to->devices[(first + i) % to->count];
        if (device != from) {
            tw_device_schedule *target = &self->schedules[device];
            step = step ? step : add_step(self, from, part, true);
            step->slots[step->count++] = (tw_slot){device, target->slot_count};
            self->slots[from][device] = target->slot_count;
            target->slot_count += (uint32_t)tw_chunk_count(part.size);
            target->incoming_bytes += part.size;
        }
    }
}

// The device replaces the range with the sum of what the team has last sent it, and of its own values if it is one of
// the team.
static void sum_from(draft *self, uint32_t device, const team *from, range part) {
    if (part.size == 0) {
        return;
    }
    tw_step *step = add_step(self, device, part, false);
    for (const uint32_t *term = from->devices; term < from->devices + from->count; term++) {
        if (!self->is_empty[*term]) {
            step->slots[step->count++] =
                (tw_slot){device, *term == device ? TW_OWN_VALUES : self->slots[*term][device]};
        }
    }
}

// The team's other devices get a copy of the range.
static void broadcast(draft *self, uint32_t from, const team *to, range part) {
    const team source = alone(from);
    send_to_others(self, from, to, part);
    for (const uint32_t *device = to->devices; device < to->devices + to->count; device++) {
        if (*device != from) {
            sum_from(self, *device, &source, part);
        }
    }
}

static bool are_all_empty(const draft *self, const team *devices) {
    bool all = true;
    for (size_t i = 0; i < devices->count; i++) {
        all &= self->is_empty[devices->devices[i]];
    }
    return all;
}

static void sum_at_leader(draft *self, const team *worker, range all) {
    const team leader = alone(worker->devices[0]);
    for (size_t i = 1; i < worker->count; i++) {
        send_to_others(self, worker->devices[i], &leader, all);
    }
    if (worker->count > 1) {
        sum_from(self, worker->devices[0], worker, all);
        self->is_empty[worker->devices[0]] = are_all_empty(self, worker);
    }
}

// Once the leaders have summed, none of them is empty, unless all were.
static void note_sum(draft *self, const team *leaders) {
    const bool is_zero = are_all_empty(self, leaders);
    for (size_t i = 0; i < leaders->count; i++) {
        self->is_empty[leaders->devices[i]] = is_zero;
    }
}

static void sum_all_to_all(draft *self, const team *leaders, range all) {
    for (size_t i = 0; i < leaders->count; i++) {
        send_to_others(self, leaders->devices[i], leaders, all);
    }
    for (size_t i = 0; i < leaders->count; i++) {
        sum_from(self, leaders->devices[i], leaders, all);
    }
    note_sum(self, leaders);
}

static range slice_of(range all, size_t index, size_t count) {
    const uint64_t units = (all.size + SLICE_UNIT - 1) / SLICE_UNIT;
    const uint32_t start = (uint32_t)(units * index / count * SLICE_UNIT);
    return (range){start, (uint32_t)TW_MIN(units * (index + 1) / count * SLICE_UNIT, all.size) - start};
}

// In each half, every leader sends all that it can before it waits for anything.
static void sum_scattered(draft *self, const team *leaders, range all) {
    const size_t count = leaders->count;
    for (size_t from = 0; from < count; from++) {
        for (size_t to = (from + 1) % count; to != from; to = (to + 1) % count) {
            const team owner = alone(leaders->devices[to]);
            send_to_others(self, leaders->devices[from], &owner, slice_of(all, to, count));
        }
    }
    for (size_t i = 0; i < count; i++) {
        sum_from(self, leaders->devices[i], leaders, slice_of(all, i, count));
    }
    note_sum(self, leaders);
    for (size_t i = 0; i < count; i++) {
        send_to_others(self, leaders->devices[i], leaders, slice_of(all, i, count));
    }
    for (size_t to = 0; to < count; to++) {
        for (size_t from = (to + count - 1) % count; from != to; from = (from + count - 1) % count) {
            const team owner = alone(leaders->devices[from]);
            sum_from(self, leaders->devices[to], &owner, slice_of(all, from, count));
        }
    }
}

void tw_schedule_all_reduce(tw_device_schedule *schedules, const tw_sum_shape *shape) {
    assert(shape->count <= TW_ALL_REDUCE_DEVICES && shape->size <= TW_ALL_REDUCE_BYTES);
    draft self = {.schedules = schedules};
    team leaders = {0}, workers[TW_ALL_REDUCE_DEVICES] = {0};
    for (uint32_t device = 0; device < shape->count; device++) {
        size_t worker = 0;
        while (worker < leaders.count && shape->workers[leaders.devices[worker]] != shape->workers[device]) {
            worker++;
        }
        if (worker == leaders.count) {
            leaders.devices[leaders.count++] = device;
        }
        workers[worker].devices[workers[worker].count++] = device;
        self.is_empty[device] = shape->is_empty[device];
        schedules[device].step_count = schedules[device].incoming_bytes = schedules[device].slot_count = 0;
    }
    const range all = {0, shape->size};
    for (size_t worker = 0; worker < leaders.count; worker++) {
        sum_at_leader(&self, &workers[worker], all);
    }
    (shape->scatters ? sum_scattered : sum_all_to_all)(&self, &leaders, all);
    for (size_t worker = 0; worker < leaders.count; worker++) {
        broadcast(&self, leaders.devices[worker], &workers[worker], all);
    }
}
