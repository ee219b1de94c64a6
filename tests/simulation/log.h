// The linker sends the product's log here. Lines are printed with their simulated time and host, if at all. Those that
// report a recovery are counted, so that a simulation which exercised nothing cannot pass.
#pragma once

#include "core/base.h"

void tw_sim_log_set_printing(bool printing);

// Prints how often each kind of recovery has happened. Returns false if one never has, or has too often for `faults`.
bool tw_sim_log_report(size_t faults);

// Whether the client has warned that it cannot rebuild for the time being, since this was last called.
bool tw_sim_log_take_unprotected(void);
