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

// During a prompt, each Fetch would wait for several micro-batches, and the round might never end. So a round is eager
// then, as long as such rounds stay within this rate and the link's share. Time without any is saved up, to a limit.
#define PROMPT_BYTES_PER_SECOND (32.0 * TW_MIB)
#define LONGEST_SAVING (10 * TW_SECOND)

// Only one round can be under way, so one at the very start of a prompt would keep any other from falling within it.
// The first one therefore waits for this many micro-batches, unless they stop coming. Rounds between micro-batches keep
// the interval only among themselves.
#define FIRST_MICRO_BATCHES 2
#define MICRO_BATCH_PATIENCE (250 * TW_MILLISECOND)

#define DISK_PAUSE (2 * TW_SECOND) // after a spoiled round

typedef enum {
    IDLE,
    PARTIAL,
    FULL,
    SPOILED,
} round_state;

typedef enum {
    BEGIN_PARTIAL,
    BEGIN_FULL,
    SPOIL,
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
    bool is_behind;       // Something has changed that no full round has taken.
    bool has_seen_prompt; // since the last round began
    int64_t paid_until;   // Eager rounds have used up the savings until then.
    bool is_in_hurry;
    tw_error problem;
    int64_t due;
    int64_t prompt_due; // for a round between micro-batches
    int64_t held_until;
    int micro_batches; // that have begun since the last round did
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
        self->counts.rounds++;
        self->has_seen_prompt = false;
        self->micro_batches = 0;
        self->due = event == BEGIN_FULL && !self->is_in_hurry ? now(self) + self->setup.interval : 0;
        break;
    case SPOIL:
        self->state = SPOILED;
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
        self->paid_until = now(self) - LONGEST_SAVING;
        self->due = self->prompt_due = now(self) + setup->interval;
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

void tw_checkpoints_note_activity(tw_checkpoints *self, bool is_prompt) {
    self->has_seen_prompt |= is_prompt;
    self->active_at = now(self);
    self->is_behind = true;
}

void tw_checkpoints_note_micro_batch(tw_checkpoints *self) {
    const bool is_early = ++self->micro_batches <= FIRST_MICRO_BATCHES;
    self->held_until = is_early ? now(self) + TW_MIN(MICRO_BATCH_PATIENCE, self->setup.interval) : 0;
    if (!is_early && self->state == IDLE && !self->problem.code && now(self) >= self->prompt_due) {
        self->prompt_due = now(self) + self->setup.interval;
        self->due = 0;
    }
}

static int64_t next_round_at(const tw_checkpoints *self) {
    const bool is_wanted = self->is_behind || self->is_in_hurry || tw_journal_gap(self->setup.journal);
    return is_wanted && self->state == IDLE ? TW_MAX(self->due, self->is_in_hurry ? 0 : self->held_until) : TW_NEVER;
}

bool tw_checkpoints_are_due(const tw_checkpoints *self) {
    return now(self) >= next_round_at(self);
}

void tw_checkpoints_set_hurry(tw_checkpoints *self, bool is_in_hurry) {
    self->due = is_in_hurry && !self->is_in_hurry ? 0 : self->due;
    self->is_in_hurry = is_in_hurry;
}

const char *tw_checkpoints_problem(const tw_checkpoints *self) {
    return self->problem.code ? self->problem.message : NULL;
}

const tw_device_state *tw_checkpoints_last(const tw_checkpoints *self, uint32_t device) {
    return self->devices[device].at_checkpoint;
}

tw_checkpoint_counts tw_checkpoints_counts(const tw_checkpoints *self) {
    return self->counts;
}

// ---- Beginning a round

static bool stage_device(tw_checkpoints *self, uint32_t device, uint64_t *size, bool *took_all) {
    const tw_checkpoints_setup *setup = &self->setup;
    device_record *record = &self->devices[device];
    if (!record->fetcher) {
        record->fetcher =
            tw_fetcher_new(&(tw_fetcher_setup){setup->runtime, setup->devices, device, setup->wake, setup->context});
    }
    return record->fetcher && (record->at_round = tw_device_state_copy(tw_shadow_state(setup->shadow, device))) &&
           tw_fetcher_stage(record->fetcher, setup->shadow, size, took_all);
}

// Takes the time that an eager round is worth out of the savings, if there is that much.
static bool pay_for_eager_round(tw_checkpoints *self, uint64_t size) {
    int64_t cost = (int64_t)((double)size / PROMPT_BYTES_PER_SECOND * (double)TW_SECOND);
    for (const device_record *record = self->devices; record < self->devices + self->device_count; record++) {
        cost = record->at_round ? TW_MAX(cost, tw_fetcher_cost(record->fetcher)) : cost;
    }
    const int64_t paid_until = TW_MAX(self->paid_until, now(self) - LONGEST_SAVING) + cost;
    self->paid_until = paid_until <= now(self) ? paid_until : self->paid_until;
    return paid_until <= now(self);
}

bool tw_checkpoints_begin(tw_checkpoints *self, const bool *holds_state, tw_error *error) {
    if (self->suspicion >= MOST_SUSPICION) {
        return tw_fail(error, TW_UNAVAILABLE, "workers keep failing while checkpoints are taken");
    }
    if (!tw_shadow_is_at_rest(self->setup.shadow)) {
        self->due = now(self) + TW_MIN(self->setup.interval, 10 * TW_MILLISECOND);
        return true;
    }
    bool took_all = true;
    uint64_t size = 0;
    self->device_count = tw_device_table_count(self->setup.devices);
    for (uint32_t device = 0; device < self->device_count; device++) {
        const tw_session *session = tw_device_table_row(self->setup.devices, device).session;
        if (holds_state[tw_session_number(session)] && tw_shadow_state(self->setup.shadow, device) &&
            !stage_device(self, device, &size, &took_all)) {
            return tw_fail_memory(error);
        }
    }
    const bool is_eager = self->is_in_hurry || (self->has_seen_prompt && pay_for_eager_round(self, size));
    for (device_record *record = self->devices; record < self->devices + self->device_count; record++) {
        if (record->at_round && !tw_fetcher_take_snapshot(record->fetcher, self->setup.shadow, is_eager)) {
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

static void undo_rounds(tw_checkpoints *self) {
    for (uint32_t device = 0; device < self->device_count; device++) {
        for_each_buffer(tw_shadow_state(self->setup.shadow, device), tw_shadow_buffer_unstage);
        if (self->devices[device].fetcher) {
            tw_fetcher_abandon(self->devices[device].fetcher);
        }
    }
    transition(self, ABANDON);
}

void tw_checkpoints_abandon(tw_checkpoints *self, bool after_crash) {
    self->suspicion += self->state == IDLE ? 0 : after_crash ? SUSPICION_OF_CRASH : 1;
    undo_rounds(self);
}

static void end_round(tw_checkpoints *self) {
    if (self->state == SPOILED) {
        undo_rounds(self);
        self->due = now(self) + DISK_PAUSE;
        return;
    }
    if (self->state == FULL) {
        commit(self);
    }
    self->problem.code = 0;
    transition(self, END);
}

// ---- Fetching

static bool advance_device(tw_checkpoints *self, tw_fetcher *fetcher, int64_t *due, tw_error *error) {
    if (!tw_fetcher_store(fetcher, &self->counts.bytes_fetched, error)) {
        tw_log(self->problem.code ? TW_LOG_DEBUG : TW_LOG_WARN,
               "no checkpoint can be saved until the disk has room, so replays grow longer: %s", error->message);
        self->problem = *error;
        transition(self, SPOIL);
    }
    if (tw_fetcher_ready_at(fetcher) == TW_NEVER) {
        return true;
    }
    const int64_t present = now(self), idle_at = self->is_in_hurry ? 0 : self->active_at + IDLE_TIME;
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
        end_round(self);
    }
    *due = TW_MIN(*due, next_round_at(self));
    return true;
}
