// Ends the program where ggml gives no way to report a failure, and going on would give wrong results.
#pragma once

#include <stdnoreturn.h>

#include "client/cluster/commands.h"

// Call this before the first session is opened. llama-cli changes the terminal's mode later, and these functions put it
// back.
void tw_fatal_start(void);

// Logs the error, and exits with `status` without running the program's exit handlers, which its other threads might
// not survive.
noreturn void tw_stop(int status, const tw_error *error);

noreturn void tw_stop_for_lost_worker(const tw_error *error);

// Waits for a read, and ends the program rather than return without its bytes.
void tw_await_read(tw_cluster_device *row, tw_reader *reader, uint64_t number);

// A child of fork() has the program's devices, but none of the threads behind them. It may free things, which then does
// nothing. Call the second function before any other use, and before taking a lock.
bool tw_is_forked_child(void);
void tw_stop_if_forked(void);

// Gives the cause and the remedy when ggml aborts for a reason that has to do with workers.
void tw_explain_aborts(void);

#define TW_USUAL_SCHEDULER_LIMIT 16 // backends

// Call if the program has so many devices that ggml's scheduler may refuse them, which it does by aborting.
void tw_explain_scheduler_limit(size_t remote_devices);
