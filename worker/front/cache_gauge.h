// Follows the size of the weight cache from a thread of its own, so that a slow disk never holds up the front. There is
// one per process, and it is never stopped: a disk that hangs must not keep the worker from exiting either.
#pragma once

#include "core/error.h"

// `folder` is that of --cache-dir.
TW_MUST_CHECK bool tw_cache_gauge_start(const char *folder, tw_error *error);

// Bytes, as of a second ago at most; 0 if the gauge was not started.
uint64_t tw_cache_gauge_read(void);
