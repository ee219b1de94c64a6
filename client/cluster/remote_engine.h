// A worker's device behind the engine interface, so that the same code checks or times local and remote ones. Graphs
// use our own numbers for ops and types. It has only the functions that tests and probes need.
#pragma once

#include "backends/conformance/test.h"
#include "client/cluster/commands.h"

// The device must have started, and have no other user of buffers or programs. Close it through its engine.
TW_MUST_CHECK bool tw_remote_engine_open(tw_engine_device *remote, tw_cluster_device *row, tw_error *error);

// As tw_cluster_copy(), between two such devices.
TW_MUST_CHECK bool tw_remote_copy(tw_device *from, tw_buffer *from_buffer, const tw_region *source, tw_device *to,
                                  tw_buffer *to_buffer, const tw_region *target, tw_error *error);
