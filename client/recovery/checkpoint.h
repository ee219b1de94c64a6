// Saves what the devices have changed, in rounds. A round has every device set its changed bytes aside at one point of
// the program's order, and then fetches them bit by bit. If that took all changes, the round is a checkpoint. If not,
// the next one has less to do.
#pragma once

#include "core/error.h"

void tw_checkpoint_set_interval(int64_t interval);

// The program has queued something.
void tw_checkpoint_note_activity(void);

bool tw_checkpoint_is_due(void);

// With the gate shut and all requests in the mirrors. Does nothing if they are not at rest.
TW_MUST_CHECK bool tw_checkpoint_begin(tw_error *error);

// Lowers `due` to when there is more to do, unless the end of a Fetch will tell.
TW_MUST_CHECK bool tw_checkpoint_advance(int64_t *due, tw_error *error);

// With no pump at work: undoes all since the last checkpoint.
void tw_checkpoint_abandon(bool after_crash);

// Lets go of the round's buffers for good. A Fetch may still be under way.
void tw_checkpoint_close(void);

void tw_checkpoint_log_counts(void);
