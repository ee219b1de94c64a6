// Turns a graph into jobs once, and runs them.
#pragma once

#include "backends/cpu/device.h"

bool tw_cpu_compile(tw_device *device, const tw_graph *graph, tw_buffer *const *buffers, tw_program **program,
                    tw_error *error);
bool tw_cpu_run(tw_device *device, tw_program *program, tw_error *error);
void tw_cpu_discard(tw_device *device, tw_program *program);
