// One escaped line to standard error per call, so that text from a peer cannot forge lines or drive a terminal.
#pragma once

#include "core/error.h"

typedef enum {
    TW_LOG_ERROR,
    TW_LOG_WARN,
    TW_LOG_INFO,
    TW_LOG_DEBUG,
} tw_log_level;

// Call before other threads log. TENSORWIRE_LOG overrides `level`; false if it names no level.
TW_MUST_CHECK bool tw_log_start(const char *program, tw_log_level level, tw_error *error);

bool tw_log_wants(tw_log_level level);

void tw_log(tw_log_level level, const char *format, ...) TW_PRINTF(2);
