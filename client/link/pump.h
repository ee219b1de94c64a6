// The thread that owns a link's socket.
#pragma once

#include "client/link/link.h"

// Greets the worker of `argument`, a tw_link, and runs until that is halted or has failed. Closes a failed one.
void *tw_pump_run(void *argument);

// With no pump at work: drops all that is queued or unacknowledged. See tw_stream_empty() for `owed`.
void tw_pump_empty(tw_link *link, tw_list *owed);

// The same for a link that has failed, which also says goodbye. Does nothing the second time.
void tw_pump_close(tw_link *link);
