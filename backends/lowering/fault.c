#include <inttypes.h>

#include "backends/lowering/lower.h"

// Kernels that fail together may each have written a part of the record.
bool tw_check_fault(tw_fault *fault, tw_error *error) {
    if (fault->op == TW_OP_NONE) {
        return true;
    }
    const tw_fault found = *fault;
    *fault = (tw_fault){0};
    return tw_fail(error, TW_INVALID, "%s '%.*s': index %" PRId64 " is not within 0 to %" PRId64,
                   found.op < TW_KNOWN_OPS ? tw_known_op((tw_op)found.op)->name : "?", TW_MAX_NAME - 1, found.name,
                   found.index, (int64_t)found.limit - 1);
}
