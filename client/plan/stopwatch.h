#pragma once

#include "core/error.h"

typedef bool tw_timed_action(void *context, tw_error *error);

// The median of up to 25 runs, in seconds: as many as fit in `patience`, but at least `least`.
TW_MUST_CHECK bool tw_time_action(tw_timed_action *act, void *context, size_t least, int64_t patience, double *seconds,
                                  tw_error *error);
