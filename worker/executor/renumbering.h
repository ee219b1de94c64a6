// Translates the tensors of a client that has numbered its ops and types for another device. The result is no more to
// be trusted than what was decoded: validate it next.
#pragma once

#include "core/graph.h"
#include "proto/protocol.h"

typedef struct tw_renumbering tw_renumbering;

// `own` is the device's vocabulary, which must outlast the result. NULL after a failure. Release it with free().
TW_MUST_CHECK tw_renumbering *tw_renumbering_new(const Tw__Renumber *message, const tw_vocabulary *own,
                                                 tw_error *error);

// These fail with TW_UNSUPPORTED, and name what the device lacks. They change nothing if `self` is NULL.
TW_MUST_CHECK bool tw_renumber_region(const tw_renumbering *self, tw_region *region, tw_error *error);
TW_MUST_CHECK bool tw_renumber_graph(const tw_renumbering *self, tw_graph *graph, tw_error *error);
