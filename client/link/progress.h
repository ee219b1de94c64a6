// How far each worker is with its weights: a line per worker on a terminal, and a summary in the log.
#pragma once

#include "client/link/link.h"

void tw_progress_expect(const tw_link *link, uint64_t bytes);

// `from_disk` means that the worker had them.
void tw_progress_advance(const tw_link *link, uint64_t bytes, bool from_disk);

void tw_progress_close(const tw_link *link);
