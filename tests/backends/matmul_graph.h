// Seeded graphs of quantized matmuls that share their inputs, some of which are overwritten in between. On a GPU they
// test the reuse of Q8 activations, and the sharing of scratch memory and of phases.
#pragma once

#include "tests/core/random_graph.h"

// All of it lies in buffer 1, and the results that are flagged as outputs are packed floats. Aborts when memory runs
// out. Free `graph` with tw_graph_free.
void tw_matmul_graph_init(tw_random_graph *random, uint64_t seed);
