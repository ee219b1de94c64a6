// A graph whose launches have been captured once, and are replayed for each run. These are members of tw_engine.
#pragma once

#include "backends/backend.h"

bool tw_gpu_compile(tw_device *device, const tw_graph *graph, tw_buffer *const *buffers, tw_program **program,
                    tw_error *error);
bool tw_gpu_run(tw_device *device, tw_program *program, tw_error *error);
bool tw_gpu_profile(tw_device *device, tw_program *program, tw_kernel_visitor *visit, void *context, tw_error *error);
void tw_gpu_discard(tw_device *device, tw_program *program);
