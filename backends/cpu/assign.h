// Which kernel computes a node.
#pragma once

#include "backends/cpu/job.h"

// Sets the kernel and the number of tasks of a job whose nodes have been accepted.
void tw_cpu_assign(tw_job *job, tw_fusion fusion);
