// A graph as ggml's own tensors, which keep their addresses from run to run so that backends can replay captures.
#pragma once

#include "backends/ggml/device.h"

TW_MUST_CHECK bool tw_ggml_query(tw_device *device, const tw_graph *graph, tw_support *support, uint64_t *slack,
                                 tw_error *error);
TW_MUST_CHECK bool tw_ggml_compile(tw_device *device, const tw_graph *graph, tw_buffer *const *buffers,
                                   tw_program **program, tw_error *error);
TW_MUST_CHECK bool tw_ggml_run(tw_device *device, tw_program *program, tw_error *error);
void tw_ggml_discard(tw_device *device, tw_program *program);
