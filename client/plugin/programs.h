// The graphs that a remote device has compiled. One that recurs runs by number; one that differs from a cached one
// only in lengths and offsets travels as a patch; the least recently used are forgotten first.
#pragma once

#include "client/plugin/op_map.h"

typedef struct tw_programs tw_programs;

// NULL when memory runs out. Release it with free(), if it has not been used.
TW_MUST_CHECK tw_programs *tw_programs_new(void);

// Queues a run of the nodes that tw_serialize_graph() takes. Both need the remote's lock.
TW_MUST_CHECK bool tw_programs_run(tw_remote *remote, struct ggml_cgraph *graph, int *next, tw_error *error);

// Does what the worker does when a buffer is released.
void tw_programs_drop_users_of(tw_programs *programs, uint64_t buffer);
