// The journal holds, on disk and in the program's order, every entry that has changed a device since the last
// checkpoint.
//
// It is cut into segments. A new segment begins where a checkpoint begins, and the earlier ones are dropped only when
// that checkpoint is complete. So the first segment always starts at the last complete checkpoint, unless the journal
// has passed its limit or the disk was full:
//
//   WHOLE       It reaches back to the last checkpoint, and can be replayed.
//   TRUNCATED   Old segments have been dropped. It is whole again once the checkpoint under way is complete.
//   EMPTY       The last segment has been dropped too, so entries are not kept until the next cut.
#pragma once

#include "client/disk.h"
#include "client/recovery/entry.h"

typedef struct tw_journal tw_journal;

// NULL when memory runs out. Freeing accepts NULL.
TW_MUST_CHECK tw_journal *tw_journal_new(const tw_disk *disk, uint64_t limit);
void tw_journal_free(tw_journal *self);

// Drops all entries, and leaves it EMPTY.
void tw_journal_clear(tw_journal *self);

// This never touches the disk, and so may be called with the submit lock.
TW_MUST_CHECK bool tw_journal_append(tw_journal *self, const tw_entry *entry, tw_error *error);

// Writes what has been appended, once that is worth a write. Past the limit the oldest entries are dropped, and if the
// disk fails all of them are, with a warning.
void tw_journal_flush(tw_journal *self);

// The first says that a checkpoint begins here. The second says that it is complete.
TW_MUST_CHECK bool tw_journal_cut(tw_journal *self, tw_error *error);
void tw_journal_commit(tw_journal *self);

// Why it is not whole; or NULL.
const char *tw_journal_gap(const tw_journal *self);

// A visitor returns false to stop the replay, and `error` then has no code.
typedef bool tw_journal_visitor(void *context, const tw_entry *entry);
TW_MUST_CHECK bool tw_journal_replay(tw_journal *self, tw_journal_visitor *visit, void *context, tw_error *error);
