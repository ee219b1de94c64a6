// The steps of a rebuild, on the keeper's thread: who was lost, who takes their place, and when to give up.
#pragma once

#include "client/link/link.h"

TW_MUST_CHECK bool tw_rebuild_prepare(const tw_settings *settings, tw_error *error);

// With all links halted: waits for their pumps, and takes back what they had not finished.
void tw_rebuild_take_stock(void);

// Gives each link a new connection. Else fails them all and returns false; at once if `obstacle` has a code.
TW_MUST_CHECK bool tw_rebuild_find_workers(const tw_error *obstacle, const _Atomic bool *stopping);

// With no link halted. After false, halt them and start again.
TW_MUST_CHECK bool tw_rebuild_restore(void);

// With every link still in order after that.
void tw_rebuild_conclude(void);
