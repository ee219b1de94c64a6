// All the ways in which the front shows how it is doing: status messages, HTTP, and systemd's notifications.
#pragma once

#include "worker/front/vitals.h"
#include "worker/options.h"

typedef struct tw_monitor tw_monitor;

// Call once signals are blocked, and before any other thread starts. Close the monitor even if this fails.
TW_MUST_CHECK bool tw_monitor_open(tw_monitor **monitor, const tw_options *options, const tw_tally *tally,
                                   tw_error *error);

// Before the usage table goes. Accepts NULL.
void tw_monitor_close(tw_monitor *monitor);

// After the survey, and before any client's executor could have written to the usage table.
void tw_monitor_ready(tw_monitor *monitor, const tw_usage_table *usage_table);

// On every turn of the front's loop, which is the sign of life. Returns when the next is due at the latest.
int64_t tw_monitor_turn(tw_monitor *monitor, uint32_t clients, bool stopping);

// For the answer to a status request.
void tw_monitor_report(void *monitor, tw_report *report);
