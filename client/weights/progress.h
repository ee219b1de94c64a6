// Shows how far each worker is with its weights: a line per worker on a terminal, and a summary in the log.
// A process has one terminal, so it has one display. `worker` is the worker's number, from 1. The uploads of worker 0
// are not shown.
#pragma once

#include "core/base.h"

// `address` must last until tw_progress_close().
void tw_progress_expect(uint32_t worker, const char *address, uint64_t bytes);

// `from_disk` means that the worker had the bytes already.
void tw_progress_advance(uint32_t worker, uint64_t bytes, bool from_disk);

void tw_progress_close(uint32_t worker);
