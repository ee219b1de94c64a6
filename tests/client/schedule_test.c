// Plays random schedules on plain arrays.
#include "client/cluster/schedule.h"

#include <math.h>
#include <string.h>

#include "tests/suite.h"

#define DEVICES TW_ALL_REDUCE_DEVICES
#define MOST_VALUES 700
#define MOST_SLOTS 64

static tw_device_schedule schedules[DEVICES];
static float values[DEVICES][MOST_VALUES];
static struct {
    bool is_full, was_used;
    tw_step sent;
    float values[MOST_VALUES];
} slots[DEVICES][MOST_SLOTS];

static tw_sum_shape random_shape(uint64_t *seed) {
    tw_sum_shape shape = {
        .count = 1 + tw_random(seed) % DEVICES,
        .size = (uint32_t)(sizeof(float) * (1 + tw_random(seed) % MOST_VALUES)),
        .scatters = tw_random(seed) % 2,
    };
    const uint64_t workers = 1 + tw_random(seed) % 100, emptiness = tw_random(seed) % 5;
    for (size_t device = 0; device < shape.count; device++) {
        shape.workers[device] = (uint32_t)(tw_random(seed) % workers);
        shape.is_empty[device] = tw_random(seed) % 4 < emptiness;
        for (size_t i = 0; i < MOST_VALUES; i++) {
            // Values of many magnitudes, so that another order of additions would show.
            values[device][i] =
                shape.is_empty[device]
                    ? NAN
                    : ldexpf((float)(tw_random(seed) % 9999) - 5000, (int)(tw_random(seed) % 20) - 30) / 3;
        }
    }
    return shape;
}

// Each worker's devices are added in order, and then the workers, in the order of their first devices.
static float expected_sum(const tw_sum_shape *shape, size_t index) {
    float total = 0;
    for (size_t leader = 0; leader < shape->count; leader++) {
        float own = 0;
        bool is_leader = true;
        for (size_t device = 0; device < shape->count; device++) {
            const bool is_beside = shape->workers[device] == shape->workers[leader];
            is_leader &= !is_beside || device >= leader;
            own += is_beside && !shape->is_empty[device] ? values[device][index] : 0;
        }
        total += is_leader ? own : 0;
    }
    return total;
}

static void play_send(size_t device, const tw_step *step) {
    for (const tw_slot *to = step->slots; to < step->slots + step->count; to++) {
        TW_REQUIRE(to->slot < MOST_SLOTS && to->slot < schedules[to->device].slot_count);
        TW_REQUIRE(to->device != device && !slots[to->device][to->slot].is_full);
        slots[to->device][to->slot].is_full = true;
        slots[to->device][to->slot].sent = *step;
        memcpy(slots[to->device][to->slot].values, values[device], sizeof values[device]);
    }
}

// Returns false if a term has not come yet.
static bool play_sum(size_t device, const tw_step *step) {
    const float *terms[DEVICES];
    for (size_t i = 0; i < step->count; i++) {
        if (step->slots[i].slot != TW_OWN_VALUES && !slots[device][step->slots[i].slot].is_full) {
            return false;
        }
    }
    for (size_t i = 0; i < step->count; i++) {
        const uint32_t slot = step->slots[i].slot;
        terms[i] = slot == TW_OWN_VALUES ? values[device] : slots[device][slot].values;
        if (slot != TW_OWN_VALUES) {
            TW_REQUIRE(slots[device][slot].sent.start == step->start && slots[device][slot].sent.size == step->size);
            TW_REQUIRE(!slots[device][slot].was_used);
            slots[device][slot].was_used = true;
        }
    }
    for (size_t at = step->start / sizeof(float); at < (step->start + step->size) / sizeof(float); at++) {
        float sum = 0;
        for (size_t i = 0; i < step->count; i++) {
            sum += terms[i][at];
        }
        values[device][at] = sum;
    }
    return true;
}

// Returns whether every device got to its end.
static bool play(size_t count) {
    size_t next[DEVICES] = {0}, finished = 0;
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        for (size_t device = 0; device < count; device++) {
            const tw_step *step = &schedules[device].steps[next[device]];
            if (next[device] < schedules[device].step_count &&
                (step->sends ? play_send(device, step), true : play_sum(device, step))) {
                has_moved = true;
                finished += ++next[device] == schedules[device].step_count;
            }
        }
    }
    return finished == count;
}

static void every_device_ends_with_the_same_sum_and_uses_every_delivery(void) {
    for (uint64_t round = 0, seed = 1; round < 600; round++) {
        const tw_sum_shape shape = random_shape(&seed);
        float expected[MOST_VALUES];
        for (size_t i = 0; i < MOST_VALUES; i++) {
            expected[i] = expected_sum(&shape, i);
        }
        memset(slots, 0, sizeof slots);
        tw_schedule_all_reduce(schedules, &shape);
        TW_REQUIRE(play(shape.count));
        for (size_t device = 0; device < shape.count; device++) {
            TW_REQUIRE(memcmp((void *)values[device], (void *)expected, shape.size) == 0);
            for (uint32_t slot = 0; slot < schedules[device].slot_count; slot++) {
                TW_REQUIRE(slots[device][slot].was_used);
            }
        }
    }
}

static void links_carry_no_more_than_they_must(void) {
    const uint32_t size = 128 * 16 * 15 * 14 * 13 / 2;
    for (size_t count = 2; count <= DEVICES; count++) {
        tw_sum_shape shape = {.count = count, .size = size};
        for (uint32_t device = 0; device < count; device++) {
            shape.workers[device] = device;
        }
        tw_schedule_all_reduce(schedules, &shape);
        CU_ASSERT(schedules[0].step_count == 2 && schedules[0].incoming_bytes == (count - 1) * size);
        shape.scatters = true;
        tw_schedule_all_reduce(schedules, &shape);
        for (size_t device = 0; device < count; device++) {
            const double share = (double)schedules[device].incoming_bytes / size;
            CU_ASSERT_DOUBLE_EQUAL(share, 2 * (double)(count - 1) / (double)count, 0.001);
        }
    }
}

static void a_worker_sends_one_part_for_all_its_devices(void) {
    const tw_sum_shape shape = {.count = 6, .workers = {7, 9, 7, 9, 7, 9}, .size = 4096};
    tw_schedule_all_reduce(schedules, &shape);
    size_t crossings = 0;
    for (size_t device = 0; device < shape.count; device++) {
        for (const tw_step *step = schedules[device].steps;
             step < schedules[device].steps + schedules[device].step_count; step++) {
            for (size_t i = 0; step->sends && i < step->count; i++) {
                crossings += shape.workers[step->slots[i].device] != shape.workers[device];
            }
        }
    }
    CU_ASSERT_EQUAL(crossings, 2);
}

TW_SUITE(TW_TEST(every_device_ends_with_the_same_sum_and_uses_every_delivery),
         TW_TEST(links_carry_no_more_than_they_must), TW_TEST(a_worker_sends_one_part_for_all_its_devices))
