// Checkpoints save what the devices have changed, so that the journal can be dropped up to that point.
//
// The work is done in rounds. A round begins at one point of the program's order, where every device is told to take a
// snapshot of its dirty bytes. The devices go on computing, and the client fetches the snapshots bit by bit. States:
//
//   IDLE      There is no round.
//   PARTIAL   The round had no room for all dirty bytes. It only leaves less to do for the next.
//   FULL      The round took all of them, so it will be the new checkpoint.
//   SPOILED   The disk has failed. The round is fetched to its end, and then all that was staged is dirty again.
//
// Invariants:
// - A round begins only with the submit lock held, every request in the shadow state, and that state at rest. All
//   devices therefore stop at the same point of the order, with no delivery between them in flight.
// - A checkpoint replaces the last one only when every device has replied from that point and all its bytes are stored.
//   Until then they lie beside the saved blocks, and the journal keeps its earlier segments.
//
// Only the checkpointer's thread calls these functions.
#pragma once

#include "client/recovery/journal.h"
#include "client/recovery/shadow.h"

typedef struct tw_checkpoints tw_checkpoints;

typedef struct {
    const tw_runtime *runtime;
    tw_device_table *devices;
    const tw_shadow *shadow;
    tw_journal *journal;
    int64_t interval;

    // An I/O thread calls this when tw_checkpoints_advance() has more to do.
    void (*wake)(void *context);
    void *context;
} tw_checkpoints_setup;

// NULL when memory runs out. Free it only after the sessions have been closed.
TW_MUST_CHECK tw_checkpoints *tw_checkpoints_new(const tw_checkpoints_setup *setup);
void tw_checkpoints_free(tw_checkpoints *self);

// The program has submitted something.
void tw_checkpoints_note_activity(tw_checkpoints *self, bool is_prompt);

// The program waits before a micro-batch of a prompt, which is the best place for a round to begin.
void tw_checkpoints_note_micro_batch(tw_checkpoints *self);

bool tw_checkpoints_are_due(const tw_checkpoints *self);

// In a hurry, one round follows another at once and is fetched at full speed.
void tw_checkpoints_set_hurry(tw_checkpoints *self, bool is_in_hurry);

// Begins a round, as the first invariant allows. If the shadow state is not at rest, the round is due again soon.
// `holds_state` goes by session. The others are asked for nothing, so they may be away.
TW_MUST_CHECK bool tw_checkpoints_begin(tw_checkpoints *self, const bool *holds_state, tw_error *error);

// Why the last round was spoiled; or NULL.
const char *tw_checkpoints_problem(const tw_checkpoints *self);

// Stores what has been fetched, and fetches more. Lowers `due` to when it should be called again.
TW_MUST_CHECK bool tw_checkpoints_advance(tw_checkpoints *self, int64_t *due, tw_error *error);

// The device's state at the last checkpoint. NULL if it had none.
const tw_device_state *tw_checkpoints_last(const tw_checkpoints *self, uint32_t device);

// Undoes all rounds since the last checkpoint. The sessions must have been reset.
void tw_checkpoints_abandon(tw_checkpoints *self, bool after_crash);

// Lets go of all saved state, for good. A Fetch may still be under way.
void tw_checkpoints_clear(tw_checkpoints *self);

typedef struct {
    uint64_t rounds; // that were begun
    uint64_t completed;
    uint64_t bytes_fetched;
} tw_checkpoint_counts;

tw_checkpoint_counts tw_checkpoints_counts(const tw_checkpoints *self);
