// Ends the program where ggml gives no way to report a failure, and going on would give wrong results.
#pragma once

#include <stdnoreturn.h>

#include "core/error.h"

// Call early: llama-cli changes the terminal's mode, and these functions put it back.
void tw_remember_terminal(void);

// Logs the error, and exits with `status` without running the program's exit handlers, which its other threads might
// not survive.
noreturn void tw_stop(int status, const tw_error *error);

noreturn void tw_stop_for_lost_worker(const tw_error *error);
