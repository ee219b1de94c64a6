// The front owns the port. It admits clients, routes their messages and watches their executors, on one thread that
// never blocks on a peer, runs a kernel or loads a driver.
#pragma once

#include "worker/options.h"

// Serves until SIGTERM or SIGINT. `arguments` is the command line, for the executors.
TW_MUST_CHECK bool tw_front_serve(const tw_options *options, char **arguments, tw_error *error);
