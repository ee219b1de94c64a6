// Checks that do not need CUnit.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"

// Aborts unless the condition holds: for helpers, fuzzers and child processes, which have no suite to report to.
#define TW_INSIST(condition) tw_insist(condition, #condition, __FILE__, __LINE__)

static inline void tw_insist(bool holds, const char *condition, const char *file, int line) {
    if (!holds) {
        printf("\n%s:%d: %s does not hold\n", file, line, condition);
        fflush(stdout);
        abort();
    }
}

// Whether a call failed with that code and with `part` in its message. If not, prints what happened instead.
static inline bool tw_failed_with(bool succeeded, const tw_error *error, tw_code code, const char *part) {
    if (!succeeded && error->code == code && strstr(error->message, part)) {
        return true;
    }
    printf("\nexpected '%s', with code %d: %s\n", part, (int)code, succeeded ? "it succeeded" : error->message);
    return false;
}
