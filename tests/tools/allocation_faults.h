// Built into the sanitizer build only. TW_ALLOCATION_FAULTS names a file with a tw_fault_plan, which all processes
// of a test map, so that one sweep covers the client, the front and the executor.
#pragma once

#include <stdatomic.h>

#include "core/base.h"

typedef struct {
    _Atomic int64_t countdown; // the allocation that takes this from 1 to 0 fails
    _Atomic int64_t lasting;   // if set, so does every later one
} tw_fault_plan;

bool tw_allocation_must_fail(void);
