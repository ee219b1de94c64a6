// Brings new and rewound sessions to the last checkpoint, and from there to where the program is.
#pragma once

#include "client/link/link.h"

typedef struct {
    // Reads and questions of the program that are still to be answered, in its order. Those that are queued again
    // leave.
    tw_list *owed;

    uint64_t weight_bytes, state_bytes, runs;

    // Why it stopped, unless that was a link halted or failed.
    tw_link *refuser; // of an allocation
    tw_error error;
} tw_restoration;

// First for each link. `has_buffers` says that its session is the one that took part in the checkpoint.
TW_MUST_CHECK bool tw_restore_buffers(tw_restoration *restoration, tw_link *link, bool has_buffers);

// Returns once the devices have done it all.
TW_MUST_CHECK bool tw_restore_contents(tw_restoration *restoration);
