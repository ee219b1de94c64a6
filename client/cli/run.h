#pragma once

#include "core/error.h"

// Becomes the program, with the plugin loaded into it, so that its signals and exit status are simply its own. Returns
// only on failure, with the status to exit with.
int tw_run_program(char **arguments, tw_error *error);
