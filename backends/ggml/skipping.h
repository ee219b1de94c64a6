// An id of -1 means "skip this expert" from ggml 1.0 on. Older kernels would read out of bounds, so the engine does the
// skipping for them.
#pragma once

#include "backends/ggml/device.h"

// Whether the node has ids that the loaded ggml might misread. Ids that a sort has produced are never negative.
bool tw_ggml_must_screen_ids(const tw_graph *graph, const tw_tensor *node);

// What a node's run has to undo or put right. Starts zeroed.
typedef struct {
    uint8_t *ids;  // as they were, or NULL if none is skipped
    uint8_t *rows; // what the skipped rows of the result must hold
} tw_ggml_skips;

// With the device idle: reads the node's ids, and lets other experts stand in for the skipped ones.
TW_MUST_CHECK bool tw_ggml_replace_skips(tw_ggml_skips *skips, uint32_t op, struct ggml_tensor *node, tw_error *error);

// With the device idle again: puts back the ids, and overwrites what the stand-ins computed.
void tw_ggml_restore_skips(tw_ggml_skips *skips, struct ggml_tensor *node);
