// Every request that has changed a device since the last checkpoint, in the program's order, on disk.
#pragma once

#include "client/recovery/entry.h"

void tw_journal_open(uint64_t limit);

// Lets go of everything.
void tw_journal_close(void);

// Past the limit, the oldest entries are dropped.
TW_MUST_CHECK bool tw_journal_append(const tw_entry *entry, tw_error *error);

// A checkpoint begins here; and the one that began last is complete, so what came before it can go.
TW_MUST_CHECK bool tw_journal_cut(tw_error *error);
void tw_journal_commit(void);

// Whether it reaches back to the last checkpoint.
bool tw_journal_is_whole(void);

// False stops the replay. `error` has no code if that was the visitor's doing.
typedef bool tw_journal_visitor(void *context, const tw_entry *entry);
TW_MUST_CHECK bool tw_journal_replay(tw_journal_visitor *visit, void *context, tw_error *error);
