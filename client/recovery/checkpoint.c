#include "client/recovery/checkpoint.h"

#include <assert.h>
#include <inttypes.h>

#include "client/recovery/fetcher.h"
#include "core/log.h"

// Rounds are not replayed. So if a round is what ends an executor, each rebuild succeeds and the next round ends it
// again. We give up when this much suspicion has added up without a complete checkpoint.
#define MOST_SUSPICION 12
#define SUSPICION_OF_CRASH 4

// While the program is at work, all devices together fetch on average as many bytes as cost about 2% of a core.
#define BYTES_PER_SECOND (8.0 * TW_MIB)
#define BURST_BYTES (64.0 * TW_MIB)
#define IDLE_TIME (500 * TW_MILLISECOND)

typedef enum {
    IDLE,
    PARTIAL,
    FULL,
} round_state;

typedef enum {
    BEGIN_PARTIAL,
    BEGIN_FULL,
    END,
    ABANDON,
} round_event;

typedef struct {
    tw_fetcher *fetcher;
    tw_device_state *at_round; // where the round under way began; it holds the buffers of the snapshot
    tw_device_state *at_checkpoint;
} device_record;

struct tw_checkpoints {
    tw_checkpoints_setup setup;
    round_state state;
    bool is_behind; // Something has changed that no full round has taken.
    int64_t due;
    int64_t active_at;
    int suspicion;
    double allowance; // in bytes
    int64_t allowance_at;
    tw_checkpoint_counts counts;
    uint32_t device_count;
    device_record devices[TW_MAX_REMOTE_DEVICES];
};

static int64_t now(const tw_checkpoints *self) {
    return self->setup.runtime->now();
}

static void transition(tw_checkpoints *self, round_event event) {
    switch (event) {
    case BEGIN_PARTIAL:
    case BEGIN_FULL:
        assert(self->state == IDLE);
        self->state = event == BEGIN_FULL ? FULL : PARTIAL;
        self->is_behind = event == BEGIN_PARTIAL;
        self->due = event == BEGIN_FULL ? now(self) + self->setup.interval : 0;
        break;
    case END:
    case ABANDON:
        self->state = IDLE;
        self->is_behind |= event == ABANDON;
        for (uint32_t device = 0; device < self->device_count; device++) {
            tw_device_state_free(self->devices[device].at_round);
            self->devices[device].at_round = NULL;
        }
        break;
    }
}

tw_checkpoints *tw_checkpoints_new(const tw_checkpoints_setup *setup) {
    tw_checkpoints *self = tw_new(tw_checkpoints);
    if (self) {
        self->setup = *setup;
        self->allowance = BURST_BYTES;
        self->allowance_at = now(self);
        self->due = now(self) + setup->interval;
    }
    return self;
}

void tw_checkpoints_clear(tw_checkpoints *self) {
    transition(self, END);
    for (uint32_t device = 0; device < self->device_count; device++) {
        tw_device_state_free(self->devices[device].at_checkpoint);
        self->devices[device].at_checkpoint = NULL;
    }
}

void tw_checkpoints_free(tw_checkpoints *self) {
    if (self) {
        tw_checkpoints_clear(self);
        for (uint32_t device = 0; device < self->device_count; device++) {
            tw_fetcher_free(self->devices[device].fetcher);
        }
        free(self);
    }
}

void tw_checkpoints_note_activity(tw_checkpoints *self) {
    self->active_at = now(self);
    self->is_behind = true;
}

bool tw_checkpoints_are_due(const tw_checkpoints *self) {
    return self->is_behind && self->state == IDLE && now(self) >= self->due;
}

const tw_device_state *tw_checkpoints_last(const tw_checkpoints *self, uint32_t device) {
    return self->devices[device].at_checkpoint;
}

tw_checkpoint_counts tw_checkpoints_counts(const tw_checkpoints *self) {
    return self->counts;
}

// ---- Beginning a round

static bool begin_device(tw_checkpoints *self, uint32_t device, const tw_device_state *state, bool *took_all) {
    const tw_checkpoints_setup *setup = &self->setup;
    device_record *record = &self->devices[device];
    if (!record->fetcher) {
        record->fetcher =
            tw_fetcher_new(&(tw_fetcher_setup){setup->runtime, setup->devices, device, setup->wake, setup->context});
    }
    return record->fetcher && (record->at_round = tw_device_state_copy(state)) &&
           tw_fetcher_take_snapshot(record->fetcher, setup->shadow, took_all);
}

bool tw_checkpoints_begin(tw_checkpoints *self, tw_error *error) {
    if (self->suspicion >= MOST_SUSPICION) {
        return tw_fail(error, TW_UNAVAILABLE, "workers keep failing while checkpoints are taken");
    }
    if (!tw_shadow_is_at_rest(self->setup.shadow)) {
        self->due = now(self) + TW_MIN(self->setup.interval, 10 * TW_MILLISECOND);
        return true;
    }
    bool took_all = true;
    self->device_count = tw_device_table_count(self->setup.devices);
    for (uint32_t device = 0; device < self->device_count; device++) {
        const tw_device_state *state = tw_shadow_state(self->setup.shadow, device);
        if (state && !begin_device(self, device, state, &took_all)) {
            return tw_fail_memory(error);
        }
    }
    transition(self, took_all ? BEGIN_FULL : BEGIN_PARTIAL);
    return !took_all || tw_journal_cut(self->setup.journal, error);
}

// ---- Ending it

static void for_each_buffer(const tw_device_state *state, void (*act)(tw_shadow_buffer *)) {
    for (uint32_t handle = 0; handle < tw_device_state_buffer_limit(state); handle++) {
        if (tw_device_state_buffer(state, handle)) {
            act(tw_device_state_buffer(state, handle));
        }
    }
}

static void commit(tw_checkpoints *self) {
    for (device_record *record = self->devices; record < self->devices + self->device_count; record++) {
        for_each_buffer(record->at_round, tw_shadow_buffer_commit);
        tw_device_state_free(record->at_checkpoint);
        record->at_checkpoint = record->at_round;
        record->at_round = NULL;
    }
    tw_journal_commit(self->setup.journal);
    self->suspicion = 0;
    self->counts.completed++;
    tw_log(TW_LOG_DEBUG, "checkpoint %" PRIu64 " is complete", self->counts.completed);
}

void tw_checkpoints_abandon(tw_checkpoints *self, bool after_crash) {
    self->suspicion += self->state == IDLE ? 0 : after_crash ? SUSPICION_OF_CRASH : 1;
    for (uint32_t device = 0; device < self->device_count; device++) {
        for_each_buffer(tw_shadow_state(self->setup.shadow, device), tw_shadow_buffer_unstage);
        if (self->devices[device].fetcher) {
            tw_fetcher_abandon(self->devices[device].fetcher);
        }
    }
    transition(self, ABANDON);
}

// ---- Fetching

static bool advance_device(tw_checkpoints *self, tw_fetcher *fetcher, int64_t *due, tw_error *error) {
    if (!tw_fetcher_store(fetcher, &self->counts.bytes_fetched, error)) {
        return false;
    }
    if (tw_fetcher_ready_at(fetcher) == TW_NEVER) {
        return true;
    }
    const int64_t present = now(self), idle_at = self->active_at + IDLE_TIME;
    const int64_t allowed_at = present + (int64_t)(TW_MAX(-self->allowance, 0) / BYTES_PER_SECOND * (double)TW_SECOND);
    const int64_t start = TW_MIN(TW_MAX(tw_fetcher_ready_at(fetcher), allowed_at), idle_at);
    if (start > present) {
        *due = TW_MIN(*due, start);
        return true;
    }
    uint64_t size;
    const bool is_idle = present >= idle_at, is_fetching = tw_fetcher_fetch(fetcher, is_idle, &size, error);
    self->allowance -= is_idle ? 0 : (double)size;
    return is_fetching;
}

bool tw_checkpoints_advance(tw_checkpoints *self, int64_t *due, tw_error *error) {
    const int64_t present = now(self);
    const double earned = (double)(present - self->allowance_at) / (double)TW_SECOND * BYTES_PER_SECOND;
    self->allowance = TW_MIN(self->allowance + earned, BURST_BYTES);
    self->allowance_at = present;
    bool is_done = self->state != IDLE;
    for (uint32_t device = 0; self->state != IDLE && device < self->device_count; device++) {
        tw_fetcher *fetcher = self->devices[device].fetcher;
        if (fetcher && !advance_device(self, fetcher, due, error)) {
            return false;
        }
        is_done &= !fetcher || tw_fetcher_is_done(fetcher);
    }
    if (is_done) {
        if (self->state == FULL) {
            commit(self);
        }
        transition(self, END);
    }
    *due = self->is_behind && self->state == IDLE ? TW_MIN(*due, self->due) : *due;
    return true;
}
