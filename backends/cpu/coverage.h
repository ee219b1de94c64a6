// Which nodes the engine computes, and with which kernel.
#pragma once

#include "backends/cpu/job.h"

void tw_cpu_learn_words(void);
const tw_vocabulary *tw_cpu_vocabulary(void);

// Depends only on the op and the types. A client remembers an answer for nodes of any size, so it must hold for them.
bool tw_cpu_accepts(const tw_graph *graph, const tw_tensor *node);

// Sets the kernel and the number of tasks of a job whose nodes have been accepted.
void tw_cpu_assign(tw_job *job, tw_fusion fusion);
