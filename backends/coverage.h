// Which nodes the native engines compute. It is the same for all of them.
#pragma once

#include "backends/backend.h"

// Once, before the vocabulary is used.
void tw_native_init_vocabulary(void);

// These three are members of tw_engine.
const tw_vocabulary *tw_native_vocabulary(void);
const char *tw_native_ggml_version(void);
bool tw_native_query(tw_device *device, const tw_graph *graph, tw_support *support, uint64_t *slack, tw_error *error);

// Fails at the first node that is not accepted.
TW_MUST_CHECK bool tw_native_check_graph(const tw_graph *graph, tw_error *error);
