// llama.cpp keeps on the client whatever it does not give to a worker, and says nothing. This says it, once.
#pragma once

#include "backends/ggml/bridge/api.h"

// Looks at where the weights of a whole graph lie.
void tw_review_placement(struct ggml_cgraph *graph);

// Only the first graphs are looked at, so call this when another model may have been loaded.
void tw_review_placement_again(void);
